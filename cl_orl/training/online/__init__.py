"""Learning from interaction, after a task's offline updates: `--online`."""

"""Training on a sequence: the loop over tasks, the loop within a task, and one update."""

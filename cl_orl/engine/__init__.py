"""The update loop, optimisers, evaluation and checkpoints."""

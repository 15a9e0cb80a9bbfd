"""Saving and restoring a run's state and its policies."""

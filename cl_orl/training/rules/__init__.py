"""Holding a strategy to the rules of a fair run."""

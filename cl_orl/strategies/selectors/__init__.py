"""Ways to choose which transitions are kept."""

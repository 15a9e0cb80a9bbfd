"""Task sequences: which tasks, in which order, with which data."""

"""How the runs of `cl-orl tune` are told from those that a report is about."""

TUNING_SEEDS = range(9_000_000_000, 9_000_000_100)
"""The seeds of trials. A sweep refuses them, and they are beyond any 32-bit seed."""
TUNING_MARK = ".tuning"
"""The file that marks a folder of trials. A search for runs does not descend into one."""

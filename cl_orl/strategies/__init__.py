"""Retention strategies: one file per idea, on the hooks in `base.py`."""

"""Retention strategies: one file per method, on the hooks in `base/hooks.py`."""

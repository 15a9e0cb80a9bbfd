"""Learners: one file each, on the contract in `core/learner.py`."""

import cl_orl.core  # noqa: F401  (before d3rlpy, to keep it quiet)

"""The learners, one file each. `core/learner.py` has the contract that they follow.

In their equations, (s, a, r, s') is a row of the data, pi is the policy, Q_i is one of the
critics, and Qbar_i is its target network. Qmin and Qbar_min are the lowest over the critics.
"""

import cl_orl.core  # noqa: F401  (before d3rlpy, to keep it quiet)

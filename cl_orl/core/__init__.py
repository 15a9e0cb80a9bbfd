"""What learners, strategies and training share: batches, groups and the optimiser."""

import contextlib
import io

# d3rlpy imports the retired `gym`, which prints an upgrade notice that no user can act on.
with contextlib.redirect_stderr(io.StringIO()):
    import gym  # noqa: F401

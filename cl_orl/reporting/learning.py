"""How well a strategy learned, which shows only beside other runs."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.statistics import Array, Mean

LEAST_GAIN = 0.05
"""A task can be learned if some strategy gains this much of the score's scale on it."""
LEAST_SHARE = 0.25
"""A strategy learned such a task if it gained this much of what the best one did."""


def forward_transfer(areas: Sample, reference: Sample) -> tuple[Mean, Array]:
    """The mean over tasks of (A - A_ref) / (1 - A_ref), as in Wołczyk et al. (2021).

    The values are runs x tasks, of areas under the learning curve with 1 for an expert's.
    Runs are averaged before the ratio.

    Returns:
        The mean, whose error has the noise of both sides, and each run's own value.
    """
    room = 1 - reference.design.weights @ reference.values
    if len(room) < 2 or not (room > 0).all():
        return Mean(), np.full(len(areas.values), np.nan)
    ours, theirs = (Sample(x.design, (x.values / room).mean(axis=1)) for x in (areas, reference))
    return ours.less(theirs), ours.values - theirs.mean.value


def learned(gains: Array, scale: Array | float, forgettable: ArrayLike) -> NDArray[np.bool_]:
    """Which strategies learned enough for their forgetting to mean something.

    `gains` is strategies x tasks: the score just after learning, less the untrained one.
    `forgettable` says which tasks had another after them.
    """
    best = gains.max(axis=0)
    learnable = best > LEAST_GAIN * scale
    enough = (gains >= LEAST_SHARE * best)[:, learnable].all(axis=1)
    return np.asarray(enough & np.logical_and(learnable, forgettable).any())

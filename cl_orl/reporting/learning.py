"""How well a strategy learned, which shows only beside other runs."""

import numpy as np
from numpy.typing import NDArray

from cl_orl.reporting.statistics import Array, Estimate, mean, unpaired_difference

LEAST_GAIN = 0.05
"""A task can be learned if some strategy gains this much of the score's scale on it."""
LEAST_SHARE = 0.25
"""A strategy learned such a task if it gained this much of what the best one did."""


def forward_transfer(areas: Array, reference: Array, paired: bool) -> Estimate:
    """The mean over tasks of (A - A_ref) / (1 - A_ref), as in Wołczyk et al. (2021).

    Both arrays are seeds x tasks, of areas under the learning curve with 1 for an expert's.
    Seeds are averaged before the ratio. The interval is the numerator's, so it has the noise
    of both sides; `paired` says that their rows have the same seeds.
    """
    room = 1 - reference.mean(axis=0)
    if len(room) < 2 or not (room > 0).all():
        return Estimate()
    ours, theirs = (areas / room).mean(axis=1), (reference / room).mean(axis=1)
    return mean(ours - theirs) if paired else unpaired_difference(ours, theirs)


def learned(gains: Array, scale: Array | float) -> NDArray[np.bool_]:
    """Which strategies learned enough for their forgetting to mean something.

    `gains` is strategies x tasks: the score just after learning, less the untrained one.
    """
    best = gains.max(axis=0)
    learnable = best > LEAST_GAIN * scale
    enough = (gains >= LEAST_SHARE * best)[:, learnable].all(axis=1)
    return np.asarray(enough & learnable[:-1].any())  # The last task cannot be forgotten.

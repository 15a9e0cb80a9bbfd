"""Finding out by the clock whether a repeated step is faster on several threads or on one.

That depends on the sizes, on how far apart the cores are, and on what else is running on them.
No number depends on it.
"""

import time
from collections.abc import Callable

from torch import Tensor

from cl_orl.kernels.launch import sharing

_ROUND, _SETTLING, _TIMED = 256, 4, 12
_TRIAL = _SETTLING + _TIMED


class Pacer:
    """Runs steps in rounds. A round times a few in each way, and makes the rest in the faster."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock, self._steps = clock, 0
        self._seconds = {True: 0.0, False: 0.0}
        self.shares = True
        """Whether the latest step was shared among the threads."""

    def run(self, step: Callable[[], Tensor]) -> Tensor:
        trial, place = divmod(self._steps % _ROUND, _TRIAL)
        self._steps += 1
        if (trial, place) == (0, 0):
            self._seconds = {True: 0.0, False: 0.0}
        elif (trial, place) == (1, 0):
            self.shares = not self.shares
        elif (trial, place) == (2, 0):
            self.shares = self._seconds[True] < self._seconds[False]
        sharing(wanted=self.shares)
        began = self._clock()
        try:
            return step()
        finally:
            sharing(wanted=True)
            if trial < 2 and place >= _SETTLING:
                self._seconds[self.shares] += self._clock() - began

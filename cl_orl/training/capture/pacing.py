"""Finding out by the clock which kernels of a repeated step are faster on several threads.

That depends on the sizes, on how far apart the cores are, and on what else is running on them.
No number depends on it.
"""

import time
from collections.abc import Callable

from torch import Tensor

from cl_orl.kernels.launch import Sharing, set_sharing

_ROUND, _SETTLING, _TIMED = 384, 3, 12


class Pacer:
    """Runs steps in rounds. A round times a few in each way, and makes the rest in the fastest."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock, self._steps = clock, 0
        self._seconds: dict[Sharing, float] = {}
        self.sharing = Sharing.LARGE
        """Which kernels the threads shared in the latest step."""

    def run(self, step: Callable[[], Tensor]) -> Tensor:
        trial, place = divmod(self._steps % _ROUND, _SETTLING + _TIMED)
        self._steps += 1
        if place == 0 and trial < len(Sharing):
            self.sharing = list(Sharing)[trial]
            self._seconds[self.sharing] = 0.0
        elif place == 0 and trial == len(Sharing):
            self.sharing = min(self._seconds, key=self._seconds.__getitem__)
        set_sharing(self.sharing)
        began = self._clock()
        try:
            return step()
        finally:
            set_sharing(Sharing.LARGE)
            if place >= _SETTLING:
                self._seconds[self.sharing] += self._clock() - began

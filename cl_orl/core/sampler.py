"""Where a learner's batches come from, while it learns one task."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from cl_orl.core.batch import Batch

if TYPE_CHECKING:
    from cl_orl.algos.dynamics.ensemble import Ensemble


Repeat = Callable[[Hashable, Callable[[], Tensor]], Tensor]
"""Runs some work, and may replay a recording of the earlier work of that name in its place."""


class Sampler:
    """Uniform samples of the dataset. A learner that makes rows of its own subclasses this."""

    capturable: ClassVar[bool] = True
    """As `Strategy.capturable`, for `sample` and for the work that `prepare` gives `repeat`."""
    model: "Ensemble | None" = None
    """The dynamics model behind any such rows."""

    def __init__(self, data: Batch, batch_size: int, other_sizes: Mapping[range, int] = {}) -> None:
        """`other_sizes` has the batch size of any phase that differs."""
        self.data, self.batch_size, self._other_sizes = data, batch_size, other_sizes
        self.state: dict[str, Tensor] = {}
        """What `prepare` changes, in place. The engine checkpoints it."""

    def prepare(self, step: int, repeat: Repeat) -> None:
        """Do any occasional work before an update. This is never captured.

        Work that keeps to the rules of capture is faster as `repeat(name, work)`.
        """

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        """This update's rows. It may be recorded, so within a phase it must ignore `step`."""
        sizes = (size for phase, size in self._other_sizes.items() if step in phase)
        return self.data.sample(next(sizes, self.batch_size), stream)

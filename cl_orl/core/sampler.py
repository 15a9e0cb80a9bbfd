"""Where a learner's batches come from, while it learns one task."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from cl_orl.core.batch import Batch

Repeat = Callable[[Hashable, Callable[[], Tensor]], Tensor]
"""Runs some work, and may replay a recording of the earlier work of that name in its place."""
REMAINING = "remaining"
"""The extra column in which a sampler may tell a loss what share of its updates is to come."""


class DynamicsModel(Protocol):
    """As much of a fitted `Ensemble` as a run records."""

    @property
    def holdout_errors(self) -> tuple[float, float]:
        """Its error on held-out rows, and the error of predicting no change."""


class ModelSource(Protocol):
    """What gives a learner the current task's dynamics model. In a run it is a `World`."""

    @property
    def fit(self) -> Callable[[Any], DynamicsModel]:
        """Fits a model with the given config to the task's data."""


class Sampler:
    """Draws batches uniformly from a dataset. A learner that makes rows of its own subclasses it.

    Args:
        data: The current task's rows.
        batch_size: The number of rows in a batch.
        other_sizes: The batch size of any phase that differs, by that phase's updates.
    """

    capturable: ClassVar[bool] = True
    """Whether `sample`, and the work that `prepare` gives `repeat`, can be captured."""
    model: DynamicsModel | None = None
    """The dynamics model that makes its rows, if there is one."""

    def __init__(self, data: Batch, batch_size: int, other_sizes: Mapping[range, int] = {}) -> None:
        self.data, self.batch_size, self._other_sizes = data, batch_size, other_sizes
        self.state: dict[str, Tensor] = {}
        """What `prepare` changes, in place. It is saved in checkpoints."""

    def prepare(self, step: int, repeat: Repeat) -> None:
        """Do any occasional work before an update. This is never captured.

        Args:
            step: The update's number within the task.
            repeat: `repeat(name, work)` calls `work` and captures it, which is faster. The work
                must then keep to the rules of capture.
        """

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        """Draw the rows of one update.

        Args:
            step: The update's number within the task. Use it only to tell the phases apart, since a
                captured call is replayed throughout its phase.
            stream: The generator to draw from.
        """
        sizes = (size for phase, size in self._other_sizes.items() if step in phase)
        return self.data.sample(next(sizes, self.batch_size), stream)

"""Where a learner's batches come from, while it learns one task."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cl_orl.algos.batch import Batch

if TYPE_CHECKING:
    from cl_orl.algos.dynamics.ensemble import Ensemble


class Feed:
    """Uniform samples of the dataset. A learner that makes rows of its own subclasses this."""

    model: "Ensemble | None" = None
    """The dynamics model behind any such rows."""

    def __init__(self, data: Batch, batch_size: int) -> None:
        self.data, self.batch_size = data, batch_size
        self.state: dict[str, Tensor] = {}
        """What `prepare` changes, in place. The engine checkpoints it."""

    def prepare(self, step: int) -> None:
        """Called before each update. It is never recorded, so it can do occasional work."""

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        """This update's rows. It may be recorded, so within a phase it must ignore `step`."""
        return self.data.sample(self.batch_size, stream)

"""What a learner's networks are built for, and how rows name their task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Heads = Literal["per_task", "single", "one_hot"]


@dataclass(frozen=True)
class Layout:
    observation_size: int
    action_size: int
    tasks: int
    heads: Heads = "per_task"
    device: torch.device = torch.device("cpu")  # noqa: RUF009  (immutable)
    seed: int = 0
    """Fixes the initial weights."""
    sizes: Sequence[Sequence[int]] = ()
    """Each task's own observation and action size. Smaller ones are padded with zeros."""

    def size_of(self, task: int) -> Sequence[int]:
        return self.sizes[task] if self.sizes else (self.observation_size, self.action_size)


@dataclass(frozen=True)
class MixedTasks:
    """Each row's task. The host knows `count`, so it can pick heads without reading rows."""

    indices: Tensor
    count: int
    """Every index is below this."""


Tasks = int | MixedTasks
"""The task of all rows, or of each."""

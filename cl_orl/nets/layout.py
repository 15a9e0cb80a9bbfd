"""What a learner's networks are built for, and how rows name their task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

Heads = Literal["per_task", "single", "one_hot"]


@dataclass(frozen=True)
class Layout:
    """What a learner's networks are built for: the sizes, the tasks, their heads and the device."""

    observation_size: int
    action_size: int
    tasks: int
    heads: Heads = "per_task"
    device: torch.device = torch.device("cpu")  # noqa: RUF009  (immutable)
    seed: int = 0
    """Fixes the initial weights."""
    sizes: Sequence[Sequence[int]] = ()
    """Each task's own observation and action size. Smaller ones are padded with zeros."""
    replay_critic: bool = True
    """Whether the critics are retained. If not, they start afresh at each task."""
    replay_model: bool = False
    """Whether one dynamics model is carried across the tasks, and retained."""

    def portable(self) -> dict[str, Any]:
        """All but the device."""
        return {key: value for key, value in vars(self).items() if key != "device"}

    @property
    def head_count(self) -> int:
        return self.tasks if self.heads == "per_task" else 1

    @property
    def one_hot_size(self) -> int:
        return self.tasks if self.heads == "one_hot" else 0

    def tasks_of(self, task: "Tasks | Tensor", rows: int) -> "Tasks":
        """Accept a tensor of task indices too."""
        return MixedTasks(task.expand(rows), self.tasks) if isinstance(task, Tensor) else task

    def real_columns(self, side: Literal["observations", "actions"]) -> Tensor | None:
        """[tasks, size]: 0.0 where a task is padded, and 1.0 elsewhere. None if none is."""
        which = int(side == "actions")
        own = [self.size_of(task)[which] for task in range(self.tasks)]
        width = (self.observation_size, self.action_size)[which]
        if min(own) == width:
            return None
        return (torch.arange(width) < torch.tensor(own)[:, None]).float().to(self.device)

    def size_of(self, task: int) -> Sequence[int]:
        return self.sizes[task] if self.sizes else (self.observation_size, self.action_size)


@dataclass(frozen=True)
class MixedTasks:
    """Each row's task. The host knows `count`, so it can pick heads without reading rows."""

    indices: Tensor
    count: int
    """Every index is below this."""

    def members(self) -> Tensor:
        """Whether each row is of each task: [count, rows]."""
        return self.indices == torch.arange(self.count, device=self.indices.device)[:, None]


Tasks = int | MixedTasks
"""The task of all rows, or of each."""


def repeated(task: Tasks, times: int) -> Tasks:
    """The tasks of rows that are each repeated so many times in a row."""
    if not isinstance(task, MixedTasks) or times == 1:
        return task
    return MixedTasks(task.indices.repeat_interleave(times), task.count)

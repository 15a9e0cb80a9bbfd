"""Working with actions when the tasks of a sequence have different numbers of them."""

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.nets.averages import row_means
from cl_orl.nets.layout import Layout, MixedTasks, Tasks


class ActionPadding:
    """Every task's actions are padded with zeros to the largest number. This tells them apart.

    Actions are [rows, size], or [rows, count, size] with several for each state.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._real = layout, layout.real_columns("actions")

    def masked(self, actions: Tensor, task: Tasks | Tensor) -> Tensor:
        """These actions, with zeros where their task is padded."""
        if self._real is None:
            return actions
        real = self._real[task.indices if isinstance(task, MixedTasks) else task]
        return actions * (real.unsqueeze(-2) if actions.ndim == 3 else real)

    def uniform(self, rows: Batch, count: int) -> Tensor:
        """Draw `count` uniform actions for each row, from the rows' noise: [rows, count, size]."""
        size = self._layout.action_size
        return self.masked(2 * rows.uniform(count * size).view(-1, count, size) - 1, rows.task)

    def count(self, task: Tasks) -> Tensor | int:
        """How many real actions each row's task has."""
        if isinstance(task, MixedTasks) and self._real is not None:
            return self._real[task.indices].sum(1)
        return self._layout.size_of(0 if isinstance(task, MixedTasks) else task)[1]

    def mean(self, values: Tensor, task: Tasks) -> Tensor:
        """The mean of one value per action, over the real actions of each row's task."""
        if self._real is None:
            return row_means(values)
        total = self.masked(values, task).sum(-1)
        return total / self.masked(torch.ones_like(values), task).sum(-1)

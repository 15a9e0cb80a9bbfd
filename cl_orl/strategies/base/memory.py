"""Rows of earlier tasks, sampled evenly over those tasks."""

from dataclasses import replace

import torch

from cl_orl.core.batch import Batch


class Memory:
    """All kept rows in one batch, so that a draw costs the same however many tasks it spans."""

    def __init__(self) -> None:
        self.rows: Batch | None = None
        self.sizes: list[int] = []
        """The number of rows in each call of `add`."""

    def __len__(self) -> int:
        return sum(self.sizes)

    def add(self, rows: Batch) -> None:
        """Keep a copy of one task's rows, with their labels and weights."""
        if len(rows) == 0:
            return
        self.rows = rows[:] if self.rows is None else Batch.concatenate([self.rows, rows])
        self.sizes.append(len(rows))
        self.draw_sizes = torch.tensor(self.sizes, device=rows.rewards.device)
        self.draw_starts = self.draw_sizes.cumsum(0) - self.draw_sizes

    def newest(self) -> Batch:
        """A copy of the rows that were added last."""
        return self._filled()[-self.sizes[-1] :]

    def sample_task(self, task: int, count: int) -> Batch:
        """Draw rows of one task, with replacement. Tasks are numbered as they were added."""
        draws = torch.randint(self.sizes[task], (count,), device=self.draw_sizes.device)
        return replace(self._filled()[draws + sum(self.sizes[:task])], task=task)

    def sample(self, count: int) -> Batch:
        """Draw rows with replacement: equally many of each task, to within one."""
        rows = self._filled()
        device = rows.rewards.device
        draws = torch.randint(2**62, (count + 1,), device=device)
        # Tasks take turns from a random start, so none is favoured when turns are left over.
        tasks = (torch.arange(count, device=device) + draws[0]) % len(self.sizes)
        starts, sizes = (x.index_select(0, tasks) for x in (self.draw_starts, self.draw_sizes))
        return rows[starts + draws[1:] % sizes]

    def _filled(self) -> Batch:
        if self.rows is None:
            raise IndexError("the memory is empty: check `if self.memory` before sampling")
        return self.rows

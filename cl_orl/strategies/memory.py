"""Rows of earlier tasks, sampled evenly over those tasks."""

import torch

from cl_orl.algos.batch import Batch


class Memory:
    """All kept rows in one batch, so that a draw costs the same however many tasks it spans."""

    def __init__(self) -> None:
        self.rows: Batch | None = None
        self.sizes: list[int] = []
        """The number of rows in each call of `add`."""

    def __len__(self) -> int:
        return sum(self.sizes)

    def add(self, rows: Batch) -> None:
        """Keep one task's rows."""
        if len(rows) == 0:
            return
        self.rows = rows if self.rows is None else Batch.concatenate([self.rows, rows])
        self.sizes.append(len(rows))
        self._sizes = torch.tensor(self.sizes, device=rows.rewards.device)
        self._starts = self._sizes.cumsum(0) - self._sizes

    def sample(self, count: int) -> Batch:
        """Draw rows with replacement: equally many of each task, to within one."""
        if self.rows is None:
            raise IndexError("the memory is empty: check `if self.memory` before sampling")
        device = self._sizes.device
        draws = torch.randint(2**62, (count + 1,), device=device)
        # Tasks take turns from a random start, so none is favoured when turns are left over.
        tasks = (torch.arange(count, device=device) + draws[0]) % len(self.sizes)
        return self.rows[self._starts[tasks] + draws[1:] % self._sizes[tasks]]

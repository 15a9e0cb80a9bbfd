"""The buffer in which a strategy keeps rows of earlier tasks."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from cl_orl.core.batch import Batch
from cl_orl.errors import UsageError
from cl_orl.nets.layout import MixedTasks

_GROWTH = 8


class Memory:
    """The rows that a strategy has kept of earlier tasks: `self.memory` of a `KeepsRows`.

    `if memory:` is false while it is empty, and `len(memory)` is its number of rows. All tasks'
    rows are in one batch, `rows`, so a draw costs the same however many tasks there are.
    """

    proportional = False
    """Whether `sample` gives every row the same chance, in place of every task."""

    def __init__(self) -> None:
        self.rows: Batch | None = None
        self.sizes: list[int] = []
        """How many rows it has of each task. Tasks are numbered by the calls of `add`."""

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def tasks(self) -> list[int]:
        """The tasks of which it has any rows. Eviction can leave a task with none."""
        return [task for task, size in enumerate(self.sizes) if size]

    def add(self, rows: Batch | None) -> None:
        """Keep a copy of `rows` as the next task's, with labels and weights. None keeps none."""
        if rows:
            self.rows = self._joined_by(rows)
        self._resize([*self.sizes, len(rows or ())])

    def shrink_to(self, total: int) -> None:
        """Evict rows until at most `total` are left, shared equally among the tasks."""
        self.keep_first(equal_shares(self.sizes, total))

    def keep_first(self, counts: Sequence[int]) -> None:
        """Evict all but the first rows of each task. `counts` says how many stay of each."""
        sizes = [min(pair) for pair in zip(self.sizes, counts, strict=True)]
        if sizes != self.sizes:
            by_task = zip(torch.arange(len(self)).split(self.sizes), sizes, strict=True)
            self.rows = self._filled()[torch.cat([places[:size] for places, size in by_task])]
            self._resize(sizes)

    def of_task(self, task: int) -> Batch:
        """Return a copy of the rows that it has of one `task`."""
        start = sum(self.sizes[:task])
        return self._filled()[start : start + self.sizes[task]]

    def newest(self) -> Batch:
        """A copy of the rows that it has of the task that was added last."""
        return self.of_task(-1)

    def sample_task(self, task: int, count: int) -> Batch:
        """Draw `count` rows of one `task`, with replacement."""
        if not self.sizes[task]:
            raise UsageError(
                f"The memory has no rows of task {task}. Draw only from `memory.tasks`, which "
                "lists the tasks that have some, or raise --memory-total."
            )
        draws = torch.randint(self.sizes[task], (count,), device=self.draw_sizes.device)
        return replace(self._filled()[draws + sum(self.sizes[:task])], task=task)

    def sample(self, count: int) -> Batch:
        """Draw `count` rows with replacement, evenly over tasks unless it is `proportional`."""
        rows = self._filled()
        device = rows.rewards.device
        draws = torch.randint(2**62, (count + 1,), device=device)
        if self.proportional:
            return rows[draws[1:] % len(rows)]
        # Tasks take turns from a random start, so none is favoured when turns are left over.
        tasks = (torch.arange(count, device=device) + draws[0]) % len(self.draw_sizes)
        if len(set(self.sizes) - {0}) == 1:  # As is usual, and it takes fewer operations.
            size = max(self.sizes)
            return rows[torch.add(draws[1:] % size, tasks, alpha=size)]
        starts, sizes = (x.index_select(0, tasks) for x in (self.draw_starts, self.draw_sizes))
        return rows[starts + draws[1:] % sizes]

    def _joined_by(self, rows: Batch) -> Batch:
        return rows[:] if self.rows is None else Batch.concatenate([self.rows, rows])

    def _resize(self, sizes: list[int]) -> None:
        """Record the sizes, and on the device where each task that has rows lies among them."""
        self.sizes = sizes
        if self.rows is not None:
            device = self.rows.rewards.device
            self.draw_sizes = torch.tensor([size for size in sizes if size], device=device)
            self.draw_starts = self.draw_sizes.cumsum(0) - self.draw_sizes

    def _filled(self) -> Batch:
        if self.rows is None:
            raise IndexError("the memory is empty: check `if self.memory` before sampling")
        return self.rows


class WholeTasks(Memory):
    """A memory of whole datasets. It reserves room for more, so that they are seldom copied.

    Args:
        most: The number of rows that it will have in the end.
    """

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most
        self._room: Batch | None = None

    def _joined_by(self, rows: Batch) -> Batch:
        start, stop, count = len(self), len(self) + len(rows), len(self.sizes) + 1
        if self._room is None or len(self._room) < stop:
            size = max(stop, min(self._most, _GROWTH * stop))
            mixed = replace(rows, task=MixedTasks(rows.task_indices, count))
            self._room = mixed.map(lambda column: column.new_empty(size, *column.shape[1:]))
            if self.rows is not None:
                _write(self.rows, self._room, 0)
        _write(rows, self._room, start)
        filled = self._room.map(lambda column: column[:stop])
        task = MixedTasks(filled.task_indices, count) if start else rows.task
        return replace(rows, **vars(replace(filled, task=task)))  # Whole episodes stay such.


def _write(rows: Batch, room: Batch, start: int) -> None:
    columns = ([*x.columns.values(), *x.extras.values(), x.task_indices] for x in (rows, room))
    for source, target in zip(*columns, strict=True):
        target[start : start + len(rows)] = source


def equal_shares(sizes: Sequence[int], total: int) -> list[int]:
    """Divide `total` rows among tasks that have these many, as equally as possible.

    A task that has fewer rows than its share leaves the rest to the others. Rows that do not
    divide go to the latest tasks, so with fewer rows than tasks the earliest get none.
    """
    left, level = total, max(sizes, default=0)
    for place, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - place) > left:
            level = left // (len(sizes) - place)
            break
        left -= size
    shares = [min(size, level) for size in sizes]
    larger = [task for task, size in enumerate(sizes) if size > level]
    for task in larger[::-1][: total - sum(shares)]:
        shares[task] += 1
    return shares

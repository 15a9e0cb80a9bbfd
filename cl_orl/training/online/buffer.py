"""The replay buffer of a task that is learned online."""

from dataclasses import replace

import torch

from cl_orl.core.batch import Batch
from cl_orl.core.sampler import REMAINING, Sampler


class Buffer(Sampler):
    """A task's data, with room after it for the rows of interaction. Nothing is ever evicted.

    It grows in place, and its size is a tensor, so that one captured step serves every size.

    Args:
        data: The task's rows before any interaction. Their `extras` are left out.
        batch_size: The number of rows in a batch.
        room: The number of rows that will be added.
        new_share: The share of a batch that is drawn from the added rows. The rest come from
            `data`. With None, every row has the same chance.
    """

    capturable = True

    def __init__(self, data: Batch, batch_size: int, room: int, new_share: float | None) -> None:
        plain = replace(data, extras={})
        rows = plain.map(lambda x: torch.cat([x, x.new_zeros(room, *x.shape[1:])]))
        super().__init__(rows, batch_size)
        device, self._first = data.rewards.device, len(data)
        self._new = slice(0, batch_size if new_share is None else round(new_share * batch_size))
        # Row i of a batch is drawn from the `spans[i]` rows that begin at `starts[i]`.
        self._starts = torch.zeros(batch_size, dtype=torch.int64, device=device)
        self._spans = torch.full_like(self._starts, len(data))
        self._remaining = data.rewards.new_ones(batch_size)
        if new_share is not None:
            self._starts[self._new], self._spans[self._new] = len(data), 0

    def write(self, start: int, rows: Batch) -> None:
        """Add these rows, which follow the `start` that have been added already."""
        places = slice(self._first + start, self._first + start + len(rows))
        for room, column in zip(self.data.columns.values(), rows.columns.values(), strict=True):
            room[places] = column
        self._spans[self._new] += len(rows)
        self._remaining.fill_((len(self.data) - places.stop) / max(1, len(self.data) - self._first))

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        size = self.batch_size
        draws = torch.randint(2**62, (size,), generator=stream, device=self._spans.device)
        rows = self.data[self._starts + draws % self._spans]
        return replace(rows, streams=((size, stream),), extras={REMAINING: self._remaining})

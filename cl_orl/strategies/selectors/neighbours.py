"""Exact search for the nearest states."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from cl_orl.strategies.selectors.cells import GROUP, Cells, grouped
from cl_orl.strategies.selectors.geometry import in_tiles, spreads

_NEIGHBOURS_AT_ONCE = 2**17


class StateSpace:
    """Exact neighbour search over every dimension of these states, standardised.

    The nearest rows in a row's own cell bound how far it has to look in the others. There, only
    the nearest of each group of slots is compared with that bound, so that few need sorting.

    Args:
        among: If given, only so many of the first states can be neighbours.
    """

    def __init__(self, states: Tensor, among: int | None = None) -> None:
        self._mean, self._std = states.mean(0), spreads(states)
        points = self.standardised(states)
        varied = points.ne(points[0]).any(0)
        members = torch.arange(len(states), device=states.device)[:among]
        self._cells, self._size = Cells(points[:, varied].contiguous(), members), len(members)
        # The rows of every group, and then a group of nothing but padding.
        self._groups = pad(grouped(self._cells.rows).mT.flatten(0, 1), (0, 0, 0, 1), value=-1)

    def standardised(self, states: Tensor) -> Tensor:
        return (states - self._mean) / self._std

    def nearest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each of these rows, the squared distances to its nearest rows, and those rows.

        A row that can be a neighbour is among its own nearest. They come in no order.
        """
        count = min(count, self._size)
        found = []
        for part in rows.split(max(1, _NEIGHBOURS_AT_ONCE // count)):
            candidates = self._candidates(part, count)
            numbers = candidates.shape[1] * max(1, self._cells.points.shape[1])
            tiles = zip(in_tiles(part, numbers), in_tiles(candidates, numbers), strict=True)
            found += [self._best_of(*tile, count) for tile in tiles]
        distances, indices = map(torch.cat, zip(*found, strict=True))
        return distances, indices

    def _candidates(self, rows: Tensor, count: int) -> Tensor:
        """For each of these rows, others that include its nearest. Some are -1, for none."""
        cells, factors = self._cells, self._cells.factors(rows)
        homes = one_hot(cells.homes[rows], len(cells.cells)).bool()
        distances, at_home = self._nearest_at_home(factors, homes, count)
        reach = distances.amax(1, keepdim=True)
        if len(cells.cells) == 1:
            return at_home
        wanted = (cells.least_distances(rows) < reach) & ~homes
        groups = self._nearer_groups(factors, reach, wanted, count)
        return torch.cat([at_home, self._groups[groups].flatten(1)], dim=1)

    def _nearest_at_home(self, factors: Tensor, homes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The distances to the nearest rows in each one's own cell, and those rows."""
        distances = factors.new_full((len(factors), count), torch.inf)
        rows = torch.full_like(distances, -1, dtype=torch.int64)
        for cell, own in self._cells.by_cell(homes):
            most = min(count, cell.columns.shape[1])
            best = [_smallest(tile, most) for tile in cell.distances(factors[own])]
            distances[own, :most], slots = map(torch.cat, zip(*best, strict=True))
            rows[own, :most] = self._cells.rows[cell.slots][slots]
        return distances.masked_fill_(rows < 0, torch.inf), rows

    def _nearer_groups(self, factors: Tensor, reach: Tensor, wanted: Tensor, count: int) -> Tensor:
        """For each row, at most `count` nearest groups of the wanted cells that are in reach."""
        nothing = factors.new_zeros(0, dtype=torch.int64)
        found = [(nothing, nothing, factors.new_zeros(0))]
        for cell, own in self._cells.by_cell(wanted):
            bests = cell.nearest_in_groups(factors.index_select(0, own))
            row, group = (bests < reach.index_select(0, own)).nonzero(as_tuple=True)
            found.append((own[row], group + cell.slots.start // GROUP, bests[row, group]))
        rows, groups, distances = map(torch.cat, zip(*found, strict=True))
        # Floats that are not negative sort as their bits do.
        order = ((rows << 32) + distances.abs().view(torch.int32)).argsort(stable=True)
        sizes = rows.bincount(minlength=len(factors))[:, None]
        ranks = torch.arange(min(count, int(sizes.max())), device=rows.device)
        best = order[(sizes.cumsum(0) - sizes + ranks).clamp_max(len(order) - 1)]
        return groups[best].where(ranks < sizes, -1)

    def _best_of(self, rows: Tensor, candidates: Tensor, count: int) -> tuple[Tensor, Tensor]:
        points = self._cells.points
        near = points.index_select(0, candidates.clamp_min(0).flatten())
        distances = near.unflatten(0, candidates.shape).sub_(points[rows, None]).square_().sum(2)
        distances.masked_fill_(candidates < 0, torch.inf)
        distances, places = _smallest(distances, count)
        return distances, candidates.gather(1, places)


def _smallest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The smallest values in each row, in no order, and their places."""
    if values.is_cpu:  # NumPy's vectorised selection is four times as fast.
        places = torch.from_numpy(np.argpartition(values.numpy(), count - 1)[:, :count])
    else:
        places = values.topk(count, largest=False, sorted=False).indices
    return values.gather(1, places), places

"""Distances among states."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

# So many distances are worked out at once: what fits a CPU's cache, or keeps a GPU busy.
_CPU_TILE, _GPU_TILE = 2**18, 2**26
_QUERIES, _GROUP, _FINALISTS = 128, 16, 4096


class Points:
    """A set of points, laid out so that one matrix product gives the squared distances to all.

    The product is |p - q|^2 = (p, |p|^2, 1).(-2q, 1, |q|^2).
    The points are dealt into groups: member m of group g is row m * groups + g.
    """

    def __init__(self, points: Tensor) -> None:
        self.points, self.groups = points, -(-len(points) // _GROUP)
        lengths = points.square().sum(1)
        columns = torch.cat([points.T, lengths[None], torch.ones_like(lengths)[None]])
        columns = pad(columns, (0, -len(points) % _GROUP))
        columns[-2, len(points) :] = torch.finfo(points.dtype).max  # Padding is never near.
        self._columns = columns.unflatten(1, (_GROUP, -1)).transpose(0, 1)

    def distances(self, rows: Tensor) -> Iterator[Tensor]:
        """Yield these rows' squared distances to all points, in tiles: [members, rows, groups]."""
        queries = self.points[rows]
        lengths = queries.square().sum(1)
        factors = torch.column_stack([-2 * queries, torch.ones_like(lengths), lengths])
        size = (_CPU_TILE if queries.is_cpu else _GPU_TILE) // (_GROUP * len(rows))
        for tile in self._columns.split(size, dim=2):
            yield torch.bmm(factors.expand(_GROUP, -1, -1), tile)


def spreads(states: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 if it is constant."""
    std = states.std(0, correction=0)
    return std.where(std > 1e-6, 1.0)


def closest(points: Tensor, others: Tensor) -> Tensor:
    """For each point, the index of the closest of the others."""
    centre = others.mean(0)  # Far from the origin, products would round the distances away.
    others, size = others - centre, _CPU_TILE if points.is_cpu else _GPU_TILE
    lengths, parts = others.square().sum(1), points.split(max(_QUERIES, size // len(others)))
    return torch.cat([lengths.addmm(part - centre, others.T, alpha=-2).argmin(1) for part in parts])


def distances_by_count(points: Tensor, others: Tensor) -> Tensor:
    """Entry n is the points' mean squared distance to the closest of the first n + 1 others."""
    centre = others.mean(0)
    others, size = others - centre, _CPU_TILE if points.is_cpu else _GPU_TILE
    total = torch.zeros_like(others[:, 0])
    for part in points.split(max(_QUERIES, size // len(others))):
        total += torch.cdist(part - centre, others).square().cummin(1).values.sum(0)
    return total / len(points)


class StateSpace:
    """Exact neighbour search over every dimension of these states, standardised."""

    def __init__(self, states: Tensor) -> None:
        self._mean, self._std = states.mean(0), spreads(states)
        self._all = Points(self.standardised(states))

    def standardised(self, states: Tensor) -> Tensor:
        return (states - self._mean) / self._std

    def nearest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each of these rows, the squared distances to its nearest rows, and those rows.

        A row is among its own nearest. They come in no order.
        """
        count = min(count, len(self._all.points))
        at_once = max(1, min(_QUERIES, _CPU_TILE // count))
        found = [self._nearest(part, count) for part in rows.split(at_once)]
        distances, indices = map(torch.cat, zip(*found, strict=True))
        return distances, indices

    def _nearest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """They lie in the `count` groups whose best member is nearest, so few need sorting."""
        points, groups = self._all.points, self._all.groups
        bests = torch.cat([tile.amin(0) for tile in self._all.distances(rows)], dim=1)
        chosen = bests.topk(min(count, groups), largest=False, sorted=False).indices
        members = torch.arange(_GROUP, device=rows.device) * groups
        candidates = (chosen[:, :, None] + members).flatten(1)
        near = points.index_select(0, candidates.clamp_max(len(points) - 1).flatten())
        distances = near.unflatten(0, candidates.shape).sub_(points[rows, None]).square_().sum(2)
        distances.masked_fill_(candidates >= len(points), torch.inf)
        best = distances.topk(count, largest=False, sorted=False)
        return best.values, candidates.gather(1, best.indices)


def farthest_points(points: Tensor, count: int) -> Tensor:
    """From a random row, keep adding the row that is farthest from all so far.

    Distances only shrink. So the choice can go on among a few of the farthest rows while it beats
    all the others' last known distance, which matrix products then bring up to date.
    """
    every = Points(points - points.mean(0))
    nearest = torch.full_like(points[:, 0], torch.inf)
    chosen = new = torch.randint(len(points), (1,), device=points.device)
    while len(chosen) < count:
        for rows in new.split(_QUERIES):
            found = torch.cat([tile.amin(1) for tile in every.distances(rows)], dim=1)
            torch.minimum(nearest, found.flatten()[: len(points)], out=nearest)
        nearest[new] = -torch.inf
        known, few = nearest.topk(min(_FINALISTS, len(points)))
        new = few[_farthest_among(every.points[few], known, count - len(chosen))]
        chosen = torch.cat([chosen, new])
    return chosen


def _farthest_among(points: Tensor, nearest: Tensor, most: int) -> list[int]:
    """Choose among these, whose distances so far are sorted, until none beats the last one's."""
    chosen, floor = list[int](), float(nearest[-1])
    lengths, columns = points.square().sum(1), points.T.contiguous()
    while len(chosen) < most:
        distance, row = nearest.max(0)
        if distance < floor:
            break
        chosen.append(int(row))
        distances = torch.addmv(lengths + lengths[row], columns.T, points[row], alpha=-2)
        nearest = torch.minimum(nearest, distances).index_fill_(0, row, -torch.inf)
    return chosen

"""Points sorted into cells, so that a search can pass over those that are out of its reach."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from cl_orl.kernels.launch import takes
from cl_orl.kernels.least import PANEL, TILE_ROWS, least_product
from cl_orl.strategies.selectors.geometry import closest, in_tiles, k_means

GROUP = 16
"""The number of slots in a group."""
_BLOCK = GROUP * PANEL
_CPU_CELL, _GPU_CELL, _SAMPLES_PER_CELL = 8192, 65_536, 32
_ROUNDING = 1e-5


def grouped(slots: Tensor) -> Tensor:
    """A view of [..., slots] as [..., blocks, each group's slots, each block's groups]."""
    return slots.view(*slots.shape[:-1], -1, GROUP, PANEL)


class Cell(NamedTuple):
    """The points that are closest to one centre, padded with slots that are never near."""

    slots: slice
    columns: Tensor
    """(p, |p|^2, 1) for each slot: [size + 2, slots]."""

    def distances(self, factors: Tensor) -> Iterator[Tensor]:
        """Yield the squared distances from a few `Cells.factors` at a time: [few, slots]."""
        return (part @ self.columns for part in in_tiles(factors, self.columns.shape[1]))

    def nearest_in_groups(self, factors: Tensor) -> Tensor:
        """Each one's least distance to the slots of each group: [factors, groups]."""
        if takes(factors):
            return least_product(factors[None], self.columns, GROUP)
        return torch.cat([grouped(tile).amin(-2).flatten(1) for tile in self.distances(factors)])

    def nearest_to_slots(self, factors: Tensor) -> Tensor:
        """Each slot's least distance to any of them: [slots]."""
        if takes(factors):
            whole_tiles = torch.cat([factors, factors[:1].expand(-len(factors) % TILE_ROWS, -1)])
            tiles = whole_tiles.unflatten(0, (-1, TILE_ROWS))
            return least_product(tiles, self.columns, 1).amin(0)
        return reduce(torch.minimum, (tile.amin(0) for tile in self.distances(factors)))


class Cells:
    """Points in the Voronoi cells of k-means centres, laid out for matrix products.

    One product gives the squared distances to a whole cell: |p - q|^2 = (p, |p|^2, 1).(-2q, 1,
    |q|^2).

    Args:
        points: All that may be asked about. Centre them, or products round the distances away.
        members: Those of the points that the cells `hold` at first.
    """

    def __init__(self, points: Tensor, members: Tensor) -> None:
        count = max(1, len(members) // (_CPU_CELL if points.is_cpu else _GPU_CELL))
        sample = points[members[:: max(1, len(members) // (count * _SAMPLES_PER_CELL))]]
        self._centres = k_means(sample, sample[:: len(sample) // count][:count])
        self._spacings = torch.stack([(self._centres - x).norm(dim=1) for x in self._centres])
        self.points, self.homes = points, closest(points, self._centres)
        """`homes` is each point's cell."""
        self.hold(members)

    def hold(self, members: Tensor) -> None:
        """Fill the cells with these points, and no others."""
        homes, start = self.homes[members], 0
        sizes = homes.bincount(minlength=len(self._centres)).tolist()
        by_cell = members[homes.argsort(stable=True)].split(sizes)
        padded = [pad(rows, (0, _BLOCK - len(rows) % _BLOCK), value=-1) for rows in by_cell]
        self.rows = torch.cat(padded)
        """The point in each slot, or -1."""
        self.cells: list[Cell] = []
        for rows in padded:
            points = self.points.index_select(0, rows.clamp_min(0))
            lengths = points.square().sum(1).masked_fill(rows < 0, torch.finfo(points.dtype).max)
            columns = torch.cat([points.T, lengths[None], torch.ones_like(lengths)[None]])
            # Rows that lie a multiple of 4 KB apart would evict each other from a CPU's cache.
            columns = pad(columns, (0, PANEL))[:, :-PANEL]
            self.cells.append(Cell(slice(start, start + len(rows)), columns))
            start += len(rows)

    def factors(self, rows: Tensor) -> Tensor:
        """(-2q, 1, |q|^2) for each of these points."""
        queries = self.points[rows]
        lengths = queries.square().sum(1)
        return torch.column_stack([-2 * queries, torch.ones_like(lengths), lengths])

    def least_distances(self, rows: Tensor) -> Tensor:
        """A lower bound on each row's squared distance to each cell's points: [rows, cells].

        A cell lies wholly beyond the plane half-way between its centre and that of the row's own.
        """
        homes, lengths = self.homes[rows], self._centres.square().sum(1)
        to_centres = lengths.addmm(self.points[rows], -2 * self._centres.T)
        at_home = to_centres.gather(1, homes[:, None])
        rounding = _ROUNDING * (lengths + lengths[homes, None] + to_centres.abs())
        farther = (to_centres - at_home - rounding).clamp_min(0)
        return (farther / (2 * self._spacings[homes])).square().nan_to_num(0.0)

    def by_cell(self, wanted: Tensor) -> Iterator[tuple[Cell, Tensor]]:
        """Yield each cell that a row of this [rows, cells] mask wants, with those rows."""
        rows = wanted.T.nonzero()[:, 1].split(wanted.sum(0).tolist())
        return ((cell, own) for cell, own in zip(self.cells, rows, strict=True) if own.numel())

"""Covering a set of points, by always adding the one that is farthest from all so far."""

import math

import numpy as np
import torch
from torch import Tensor

from cl_orl.strategies.selectors.cells import Cells

_FINALISTS, _FIRST_STAGE, _STAGE_GROWTH, _MARGIN = 2048, 512, 1.4, 0.96


def farthest_points(points: Tensor, count: int) -> Tensor:
    """From a random row, keep adding the row that is farthest from all so far."""
    cover = _Cover(points - points.mean(0))
    cover.grow(min(count, _FIRST_STAGE), level=0.0)
    while (size := len(cover.chosen)) < count:
        cover.grow(min(count, math.ceil(size * _STAGE_GROWTH)), _MARGIN * cover.last_gap(count))
    return cover.chosen


class _Cover:
    """The rows chosen so far, and a bound on each other row's gap: its squared distance to them.

    Gaps only shrink. So while the widest is above some level, rows below that level cannot be
    chosen, and their bounds can be left as they are. The level changes the work, not the choice.
    """

    def __init__(self, points: Tensor) -> None:
        rows = torch.arange(len(points), device=points.device)
        self._cells = Cells(points, rows)
        self.chosen = torch.randint(len(points), (1,), device=points.device)
        self._chosen_gaps = [math.inf]
        # The last entry is that of the cells' padding.
        self._bounds = points.new_full((len(points) + 1,), torch.inf)
        self._bounds[-1] = self._bounds[self.chosen] = -torch.inf
        self._is_exact = torch.zeros_like(self._bounds, dtype=torch.bool)

    def last_gap(self, count: int) -> float:
        """A forecast of the widest gap once so many are chosen. It falls as a power of that."""
        gaps, widest = self._chosen_gaps, float(self._bounds.max())
        halfway = gaps[len(gaps) // 2]
        decay = min(gaps[-1] / halfway, 1.0) if 0 < halfway < math.inf else 0.0
        return widest * math.pow(decay, math.log2(count / len(gaps)))

    def grow(self, count: int, level: float) -> None:
        """Choose rows until there are so many, or every gap is below the level."""
        cells = self._cells
        if len(stale := ((self._bounds >= level) & ~self._is_exact).nonzero()[:, 0]):
            cells.hold(stale)
            self._bounds[cells.rows] = self._narrowed(self._bounds[cells.rows], self.chosen)
        self._is_exact = self._bounds >= level
        cells.hold(self._is_exact.nonzero()[:, 0])
        gaps = self._bounds[cells.rows]
        while (wanted := count - len(self.chosen)) and (left := int((gaps >= level).sum())):
            known, few = gaps.topk(min(_FINALISTS, left))
            found = _farthest_among(cells.points[cells.rows[few]], known, wanted)
            slots = few[list(found)]
            gaps[slots], new = -torch.inf, cells.rows[slots]
            self.chosen = torch.cat([self.chosen, new])
            self._chosen_gaps += found.values()
            gaps = self._narrowed(gaps, new)
        self._bounds[cells.rows] = gaps

    def _narrowed(self, gaps: Tensor, new: Tensor) -> Tensor:
        """The gaps of the cells' slots, once these rows are chosen too."""
        cells, factors, narrowed = self._cells, self._cells.factors(new), gaps.clone()
        reach = torch.stack([gaps[cell.slots].amax() for cell in cells.cells])
        for cell, own in cells.by_cell(cells.least_distances(new) < reach):
            narrowed[cell.slots] = cell.nearest_to_slots(factors.index_select(0, own))
        return narrowed.clamp_min(0).minimum(gaps)


def _farthest_among(points: Tensor, gaps: Tensor, most: int) -> dict[int, float]:
    """Choose among the rows with the widest gaps, in order, until none beats the last one's.

    Returns each choice in turn, with its gap.
    """
    lengths = points.square().sum(1)
    between = lengths.addmm(points, -2 * points.T).add_(lengths[:, None]).clamp_min_(0)
    # Each choice takes so little work that NumPy's smaller overhead decides.
    distances, left = between.fill_diagonal_(-torch.inf).cpu().numpy(), gaps.cpu().numpy()
    chosen, floor = dict[int, float](), left[-1]
    while len(chosen) < most and left[row := int(left.argmax())] >= floor:
        chosen[row] = float(left[row])
        left = np.minimum(left, distances[row])
    return chosen

"""Distances among states."""

import torch
from torch import Tensor

# So many distances are worked out at once: what fits a CPU's cache, or keeps a GPU busy.
_CPU_TILE, _GPU_TILE = 2**18, 2**26
_LEAST_ROWS, _ITERATIONS = 64, 10


def in_tiles(rows: Tensor, others: int) -> tuple[Tensor, ...]:
    """These rows, in parts whose distances to so many others are best worked out at once."""
    size = _CPU_TILE if rows.is_cpu else _GPU_TILE
    return rows.tensor_split(max(1, len(rows) // max(_LEAST_ROWS, size // others)))


def spreads(states: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 if it is constant."""
    std = states.std(0, correction=0)
    return std.where(std > 1e-6, 1.0)


def closest(points: Tensor, others: Tensor) -> Tensor:
    """For each point, the index of the closest of the others."""
    centre = others.mean(0)  # Far from the origin, products would round the distances away.
    others = others - centre
    lengths, parts = others.square().sum(1), in_tiles(points, len(others))
    columns = -2 * others.T
    return torch.cat([lengths.addmm(part - centre, columns).argmin(1) for part in parts])


def distances_by_count(points: Tensor, others: Tensor) -> Tensor:
    """Entry n is the points' mean squared distance to the closest of the first n + 1 others."""
    centre = others.mean(0)
    others = others - centre
    total = torch.zeros_like(others[:, 0])
    for part in in_tiles(points, len(others)):
        total += torch.cdist(part - centre, others).square().cummin(1).values.sum(0)
    return total / len(points)


def k_means(points: Tensor, centres: Tensor) -> Tensor:
    """These centres after a few of Lloyd's iterations. One that no point is closest to stays."""
    for _ in range(_ITERATIONS):
        clusters = closest(points, centres)
        sizes = clusters.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres)
        if sums.is_cpu:  # Each of the two adds in a fixed order only on its own device.
            sums.index_add_(0, clusters, points)
        else:
            sums.index_put_((clusters,), points, accumulate=True)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return centres

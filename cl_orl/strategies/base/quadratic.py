"""A small quadratic programme, solved in a way that a captured update can repeat."""

from functools import partial

import torch
from torch import Tensor


def least_nonnegative(matrix: Tensor, linear: Tensor) -> Tensor:
    """The x >= 0 that minimises x'Mx / 2 + linear'x, for a positive definite M."""
    if not linear.is_cpu:
        return active_set(matrix, linear, stops_early=False)
    solution: Tensor = torch.ops.cl_orl.least_nonnegative(matrix, linear)
    return solution


def active_set(matrix: Tensor, linear: Tensor, *, stops_early: bool) -> Tensor:
    """Lawson and Hanson's method for `least_nonnegative`, with their three passes a variable.

    Unless it `stops_early`, it reads nothing from the device, and later passes keep the optimum.
    """
    size = len(linear)
    identity = torch.eye(size, dtype=matrix.dtype, device=matrix.device)
    x, free = torch.zeros_like(linear), torch.zeros_like(linear, dtype=torch.bool)
    settled = ~free.any()
    for _ in range(3 * size - 2):
        slopes = linear.addmv(matrix, x).masked_fill(free, 0.0)
        if stops_early and settled and not (slopes < 0).any():
            break
        free = free | (settled & (slopes < 0) & (slopes == slopes.amin()))
        system = torch.where(free[:, None] & free, matrix, identity)
        goal = torch.linalg.solve_ex(system, -linear * free).result
        # Go towards the free variables' optimum until one of them reaches zero.
        reach = torch.where(goal < 0, x / (x - goal), 1.0)
        blocked = (goal < 0) & (reach == reach.amin())
        free, settled = free & ~blocked, ~blocked.any()
        x = x.lerp(goal, reach.amin()).clamp_min(0.0) * free
    return x


# As an operator of its own, it is one call in a recording, and so may branch on its values.
_library = torch.library.Library("cl_orl", "FRAGMENT")
_library.define("least_nonnegative(Tensor matrix, Tensor linear) -> Tensor")
_library.impl("least_nonnegative", partial(active_set, stops_early=True), "CPU")

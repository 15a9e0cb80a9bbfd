"""The density of a flow, by the change of variables along its paths: Chen et al., 2018."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from cl_orl.algos.common.gaussian import log_density
from cl_orl.algos.generative.process import EARLIEST

Estimator = Literal["exact", "hutchinson"]


def log_likelihood(
    velocity: Callable[[Tensor, Tensor], Tensor],
    actions: Tensor,
    real: Tensor,
    estimator: Estimator,
    steps: int,
) -> Tensor:
    """log N(x_1) + the integral of div v, from x = the action, by the midpoint rule: [rows].

    `velocity` takes x and a scalar time. `real` is 0.0 where the actions are padding.
    """

    def divergence(v: Tensor, x: Tensor) -> Tensor:
        if estimator == "hutchinson":
            probes = [torch.randn_like(x) * real]
        else:
            probes = [axis * real for axis in torch.eye(x.shape[1], device=x.device)]
        terms = [(torch.autograd.grad(v, x, e, retain_graph=True)[0] * e).sum(1) for e in probes]
        return torch.stack(terms).sum(0)

    x, total = actions, torch.zeros_like(actions[:, 0])
    # The flow changes fastest near the data, so the steps are shortest there.
    times = torch.linspace(EARLIEST**0.5, 1.0, steps + 1, device=x.device).square()
    for start, stop in pairwise(times):
        step = stop - start
        with torch.no_grad():
            middle = x + step / 2 * velocity(x, start) * real
        with torch.enable_grad():
            v = velocity(middle.requires_grad_(), start + step / 2) * real
            total = total + step * divergence(v, middle)
        x = x + step * v.detach()
    return total + (log_density(x, torch.zeros_like(x)) * real).sum(1)

"""Gradients that are differentiated again, as in a gradient penalty or with `create_graph=True`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cl_orl.kernels.launch import kernels_off


def differentiable_gradients(
    ctx: Any, function: Callable[..., Tensor], inputs: Sequence[Tensor], delta: Tensor
) -> tuple[Tensor | None, ...]:
    """Stand in for a hand-written backward pass, which autograd cannot follow.

    `function(*inputs)` repeats the forward pass, of whose arguments the `inputs` are the first.
    """
    # Through a view, a gradient counts only this pass, even if one input depends on another.
    own = [tensor.view_as(tensor) for tensor in inputs]
    wanted = [x for x, needed in zip(own, ctx.needs_input_grad, strict=False) if needed]
    with kernels_off():
        found = iter(torch.autograd.grad(function(*own), wanted, delta, create_graph=True))
    return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)

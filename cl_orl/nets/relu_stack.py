"""Forward and backward passes of stacked ReLU networks, written by hand.

Autograd would make a node per operation, a gradient per view of the flat weights, and a
copy to join them. Here a whole ensemble is one node, which writes one flat gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cl_orl.nets.precision import inner_type
from cl_orl.nets.products import product

_relu_backward = torch.ops.aten.threshold_backward.grad_input


class Layer(NamedTuple):
    """Views into a flat vector of weights."""

    weight: Tensor
    """[members, inputs, outputs]"""
    bias: Tensor
    """[members, 1, outputs]"""


class LayerStack(NamedTuple):
    """The layers of one pass. There is a ReLU between each two."""

    layers: Sequence[Layer]
    filled: int
    """The layers cover this much of the start of the vector, without a gap."""


def forward_pass(inputs: Tensor, stack: LayerStack) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """The output, as [members, rows, width], and the two factors of each layer's product."""
    values, factors = inputs.expand(stack.layers[0].weight.shape[0], -1, -1), []
    for depth, (weight, bias) in enumerate(stack.layers):
        dtype = inner_type(weight) if 0 < depth < len(stack.layers) - 1 else weight.dtype
        factors.append((values.to(dtype), weight.to(dtype)))
        if depth > 0:
            factors[-1][0].relu_()
        values = torch.baddbmm(bias.to(dtype), *factors[-1])
    return values, factors


def _same_place(view: Tensor, flat: Tensor) -> Tensor:
    return flat.as_strided(view.shape, view.stride(), view.storage_offset())


class ReluStack(torch.autograd.Function):
    """The output of `forward_pass`, differentiable in `inputs` and in the flat `weights`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, stack: LayerStack) -> Tensor:
        output, factors = forward_pass(inputs, stack)
        ctx.stack, ctx.shared_inputs, ctx.rows = stack, inputs.ndim == 2, inputs.shape[-2]
        ctx.power = None
        ctx.save_for_backward(weights, *(factor for pair in factors for factor in pair))
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        weights, *factors = ctx.saved_tensors
        layers, filled = ctx.stack
        inputs_need_gradient, weights_need_gradient, _ = ctx.needs_input_grad
        gradient = None
        if weights_need_gradient:
            gradient = torch.empty_like(weights)
            gradient[filled:].zero_()
        for depth in reversed(range(len(layers))):
            seen, weight = factors[2 * depth : 2 * depth + 2]
            unrounded, delta = delta, delta.to(weight.dtype)
            if gradient is not None:
                of_weight, of_bias = (_same_place(view, gradient) for view in layers[depth])
                summand = delta if delta.dtype == of_bias.dtype else unrounded.to(of_bias.dtype)
                left, right = seen, delta
                if ctx.power is not None:
                    left, right, summand = (x.abs() ** ctx.power for x in (left, right, summand))
                _product_into(left.mT, right, out=of_weight)
                torch.sum(summand, 1, keepdim=True, out=of_bias)
            if depth > 0:
                # With one output, as in a critic, broadcasting beats a matrix product.
                delta = delta * weight.mT if weight.shape[2] == 1 else torch.bmm(delta, weight.mT)
                _relu_backward(delta, seen, 0, grad_input=delta)
        if not inputs_need_gradient:
            return None, gradient, None
        by_member = product(delta, factors[1].mT)
        if ctx.shared_inputs:
            return by_member[0] if len(by_member) == 1 else by_member.sum(0), gradient, None
        return by_member, gradient, None


def row_gradient_powers(values: Tensor, weights: Tensor, power: int) -> Tensor | None:
    """sum |d values[row, k] / d weights| ** power over rows and k, in one backward pass for each k.

    A row's gradient in a matrix is an outer product, so its power is that of the factors' powers.
    That needs `weights` to be used by one `ReluStack` pass over these rows and by nothing else.
    Otherwise the result is None.
    """
    users, seen, waiting = [], set(), [values.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            earlier: list[Any] = [function for function, _ in node.next_functions]
            users += [node for each in earlier if getattr(each, "variable", None) is weights]
            waiting += earlier
    only: Any = users[0] if len(users) == 1 else None
    if not isinstance(getattr(only, "stack", None), LayerStack) or only.rows != len(values):
        return None
    only.power, total = power, torch.zeros_like(weights)
    for column in values.unbind(1):
        total += torch.autograd.grad(column.sum(), weights, retain_graph=True)[0]
    return total


def _product_into(left: Tensor, right: Tensor, out: Tensor) -> None:
    """`out = left @ right`, computed in the direction in which `out` lies in memory."""
    if out.dtype != left.dtype:
        out.copy_(product(left, right))
    elif out.stride(1) == 1:
        product(right.mT, left.mT, out=out.mT)
    else:
        product(left, right, out=out)

"""Forward and backward passes of stacked ReLU networks, written by hand.

Autograd would make a node per operation, a gradient per view of the flat weights, and a
copy to join them. Here a whole ensemble is one node, which writes one flat gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_relu_backward = torch.ops.aten.threshold_backward.grad_input


class Layer(NamedTuple):
    """Views into a flat vector of weights."""

    weight: Tensor
    """[members, inputs, outputs]"""
    bias: Tensor
    """[members, 1, outputs]"""


class Stack(NamedTuple):
    """The layers of one pass. There is a ReLU between each two."""

    layers: Sequence[Layer]
    filled: int
    """The layers cover this much of the start of the vector, without a gap."""


def activations(inputs: Tensor, stack: Stack) -> list[Tensor]:
    """The input of each layer, then the output: all [members, rows, width]."""
    values = [inputs.expand(stack.layers[0].weight.shape[0], -1, -1)]
    for weight, bias in stack.layers:
        if len(values) > 1:
            values[-1].relu_()
        values.append(torch.baddbmm(bias, values[-1], weight))
    return values


def _same_place(view: Tensor, flat: Tensor) -> Tensor:
    return flat.as_strided(view.shape, view.stride(), view.storage_offset())


class ReluStack(torch.autograd.Function):
    """`activations(inputs, stack)[-1]`, differentiable in `inputs` and in the flat `weights`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, stack: Stack) -> Tensor:
        *layer_inputs, output = activations(inputs, stack)
        ctx.stack, ctx.shared_inputs = stack, inputs.ndim == 2
        ctx.save_for_backward(weights, *layer_inputs)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        weights, *layer_inputs = ctx.saved_tensors
        layers, filled = ctx.stack
        inputs_need_gradient, weights_need_gradient, _ = ctx.needs_input_grad
        gradient = None
        if weights_need_gradient:
            gradient = torch.empty_like(weights)
            gradient[filled:].zero_()
        for depth in reversed(range(len(layers))):
            (weight, bias), seen = layers[depth], layer_inputs[depth]
            if gradient is not None:
                _product(seen.mT, delta, out=_same_place(weight, gradient))
                torch.sum(delta, 1, keepdim=True, out=_same_place(bias, gradient))
            if depth > 0:
                # With one output, as in a critic, broadcasting beats a matrix product.
                delta = delta * weight.mT if weight.shape[2] == 1 else torch.bmm(delta, weight.mT)
                _relu_backward(delta, seen, 0, grad_input=delta)
        if not inputs_need_gradient:
            return None, gradient, None
        by_member = torch.bmm(delta, layers[0].weight.mT)
        if ctx.shared_inputs:
            return by_member[0] if len(by_member) == 1 else by_member.sum(0), gradient, None
        return by_member, gradient, None


def _product(left: Tensor, right: Tensor, out: Tensor) -> None:
    """`out = left @ right`, computed in the direction in which `out` lies in memory."""
    if out.stride(1) == 1:
        torch.bmm(right.mT, left.mT, out=out.mT)
    else:
        torch.bmm(left, right, out=out)

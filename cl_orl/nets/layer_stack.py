"""Forward and backward passes of an ensemble of perceptrons, written by hand.

Autograd would make a node per operation, a gradient per view of the flat weights, and a
copy to join them. Here a whole ensemble is one node, which writes one flat gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cl_orl.nets.activations import ACTIVATIONS
from cl_orl.nets.heads import TaskHeads
from cl_orl.nets.normalisation import Norm
from cl_orl.nets.precision import inner_type
from cl_orl.nets.products import Factor, powered, product
from cl_orl.nets.second_order import differentiable_gradients


class Layer(NamedTuple):
    """A hidden layer, as views into a flat vector of weights."""

    weight: Tensor
    """[members, inputs, outputs]"""
    bias: Tensor
    """[members, 1, outputs]"""
    norm: Norm | None
    """It follows the activation, as in d3rlpy."""


class LayerStack(NamedTuple):
    """The hidden layers of a network, and the block of its heads."""

    layers: Sequence[Layer]
    activation: str
    heads: Tensor
    filled: int
    """The layers cover this much of the start of the vector, without a gap."""

    def types(self) -> list[torch.dtype | None]:
        """The type in which to multiply by each layer's matrix."""
        return [None, *(inner_type(layer.weight) for layer in self.layers[1:])]


def forward_pass(
    inputs: Tensor, stack: LayerStack, heads: TaskHeads
) -> tuple[Tensor, list[Tensor]]:
    """The output, as [members, rows, width], and the values on the way to it.

    Those are the inputs, and then each layer's values after its product, its activation and its
    normalisation. A ReLU is part of the product.
    """
    values, is_relu = [inputs.expand(len(stack.heads), -1, -1)], stack.activation == "relu"
    for (weight, bias, norm), dtype in zip(stack.layers, stack.types(), strict=True):
        sparse: Factor | None = "left" if is_relu and len(values) > 1 and not norm else None
        linear = product(values[-1], weight, bias, dtype=dtype, relu=is_relu, mostly_zero=sparse)
        activated = linear if is_relu else ACTIVATIONS[stack.activation](linear)
        values += [linear, activated, norm.forward(activated) if norm else activated]
    return heads.forward(values[-1]), values


class StackPass(torch.autograd.Function):
    """The output of `forward_pass`, differentiable in `inputs` and in the flat `weights`.

    `by_autograd(inputs, weights)` is the same pass, for second derivatives.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weights: Tensor,
        stack: LayerStack,
        heads: TaskHeads,
        by_autograd: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        output, values = forward_pass(inputs, stack, heads)
        ctx.stack, ctx.heads, ctx.types, ctx.power = stack, heads, stack.types(), None
        ctx.by_autograd, ctx.rows = by_autograd, inputs.shape[-2]
        ctx.save_for_backward(inputs, weights, *values)
        return output

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weights, *values), stack, power = ctx.saved_tensors, ctx.stack, ctx.power
        if torch.is_grad_enabled():
            return differentiable_gradients(ctx, ctx.by_autograd, [inputs, weights], delta)
        inputs_need_gradient, weights_need_gradient, *_ = ctx.needs_input_grad
        gradient = None
        if weights_need_gradient:
            gradient = torch.empty_like(weights)
            gradient[stack.filled :].zero_()

        def places(*views: Tensor) -> list[Tensor]:
            """Where the gradients in these weights go, if they are wanted."""
            if gradient is None:
                return []
            return [gradient.as_strided(x.shape, x.stride(), x.storage_offset()) for x in views]

        # A ReLU's backward pass is part of the one before it: a normalisation's, or a product's.
        is_relu = stack.activation == "relu"
        gated = is_relu and stack.layers[-1].norm is None
        into = next(iter(places(ctx.heads.joined)), None)
        delta = ctx.heads.backward(delta, values[-1], into, gated=gated, power=power)
        for depth, (weight, bias, norm) in reversed(list(enumerate(stack.layers))):
            (seen, linear, activated), dtype = values[3 * depth : 3 * depth + 3], ctx.types[depth]
            if norm:
                own = places(norm.gain, norm.bias)
                delta = norm.backward(delta, activated, own, gated=is_relu, power=power)
            if not is_relu:
                delta = ACTIVATIONS[stack.activation].backward(delta, linear)
            if own := places(weight, bias):
                sparse: Factor | None = "left" if gated and depth else "right" if is_relu else None
                factors = powered(seen, power).mT, powered(delta, power)
                product(*factors, dtype=dtype, out=own[0], sums=own[1], mostly_zero=sparse)
            if depth > 0:
                gate = seen if gated else None
                sparse = "left" if is_relu else None
                delta = product(delta, weight.mT, dtype=dtype, gate=gate, mostly_zero=sparse)
        of_inputs = product(delta, stack.layers[0].weight.mT) if inputs_need_gradient else None
        if of_inputs is not None and inputs.ndim == 2:  # The members share them.
            of_inputs = of_inputs[0] if len(of_inputs) == 1 else of_inputs.sum(0)
        return of_inputs, gradient, None, None, None


def row_gradient_powers(values: Tensor, weights: Tensor, power: int) -> Tensor | None:
    """sum |d values[row, k] / d weights| ** power over rows and k, in one backward pass for each k.

    A row's gradient in a matrix is an outer product, so its power is that of the factors' powers.
    That needs `weights` to be used by one `StackPass` pass over these rows and by nothing else.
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

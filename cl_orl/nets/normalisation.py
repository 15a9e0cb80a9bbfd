"""Layer normalisation with a gain and a bias for each member, and its backward pass."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from cl_orl.kernels import rowwise
from cl_orl.kernels.launch import ABSENT
from cl_orl.nets.activations import ACTIVATIONS
from cl_orl.nets.products import powered
from cl_orl.nets.second_order import differentiable_gradients


class Norm(NamedTuple):
    """A LayerNorm's `gain` and `bias`, as [members, 1, width], and its `eps`."""

    gain: Tensor
    bias: Tensor
    eps: float

    def __call__(self, values: Tensor) -> Tensor:
        """The normalised values, which are differentiable, by the kernels where they are in use."""
        if not rowwise.takes_rows(values):
            return self.through_autograd(values)
        outputs: Tensor = _ByKernel.apply(values, *self)
        return outputs

    def through_autograd(self, values: Tensor) -> Tensor:
        standard = layer_norm(values, values.shape[2:], eps=self.eps)
        return torch.addcmul(self.bias, standard, self.gain)

    def forward(self, values: Tensor) -> Tensor:
        if not rowwise.takes_rows(values):
            return self.through_autograd(values)
        out = torch.empty_like(values)
        rowwise.normalise([values, self.gain, self.bias], [out], values.shape[2], self.eps)
        return out

    def backward(
        self, delta: Tensor, values: Tensor, into: list[Tensor], *, gated: bool, power: int | None
    ) -> Tensor:
        """The gradient in `values`, or if `gated` in the input of the ReLU that gave them.

        Those in the gain and the bias are written `into` two tensors, if there are any. With a
        `power`, they are sums of that power of each row's gradient.
        """
        width = values.shape[2]
        if power is None and rowwise.takes_rows(values, delta):
            writes = [out := torch.empty_like(values), *(into or [ABSENT, ABSENT])]
            rowwise.normalise_backward([delta, values, self.gain], writes, width, self.eps, gated)
            return out
        standard, *statistics = torch.native_layer_norm(values, [width], None, None, self.eps)
        for gradient, by_row in zip(into, (delta * standard, delta) if into else (), strict=True):
            torch.sum(powered(by_row, power), 1, keepdim=True, out=gradient)
        out = torch.ops.aten.native_layer_norm_backward(
            delta * self.gain, values, [width], *statistics, None, None, [True, False, False]
        )[0]
        return ACTIVATIONS["relu"].backward(out, values) if gated else out


class _ByKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(values, gain, bias)
        ctx.eps = eps
        return Norm(gain, bias, eps).forward(values)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        def again(values: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
            return Norm(gain, bias, ctx.eps).through_autograd(values)

        values, gain, bias = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiable_gradients(ctx, again, [values, gain, bias], delta)
        into, norm = [x.new_empty(x.shape) for x in (gain, bias)], Norm(gain, bias, ctx.eps)
        return norm.backward(delta.contiguous(), values, into, gated=False, power=None), *into, None

"""Activation functions with their backward passes, through cl-orl's kernels where there are any."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cl_orl.kernels import elementwise
from cl_orl.kernels.launch import Kernel, takes

_aten = torch.ops.aten


class Activation(NamedTuple):
    """PyTorch's function and backward pass, and any kernels for the same two."""

    function: Callable[[Tensor], Tensor]
    gradient: Callable[[Tensor, Tensor], Tensor]
    kernels: tuple[Kernel, Kernel] | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = (
            _ByKernel.apply(inputs, self)
            if self.kernels and takes(inputs)
            else self.function(inputs)
        )
        return outputs

    def backward(self, delta: Tensor, inputs: Tensor) -> Tensor:
        """The gradient in the function's `inputs`, from that in its outputs."""
        is_tracked = torch.is_grad_enabled() and (delta.requires_grad or inputs.requires_grad)
        if self.kernels and takes(delta, inputs) and not is_tracked:
            return _mapped(self.kernels[1], delta, inputs)
        return self.gradient(delta, inputs)


def _mapped(kernel: Kernel, *tensors: Tensor) -> Tensor:
    out = tensors[0].new_empty(tensors[0].shape)
    kernel([tensor.contiguous().view(-1) for tensor in tensors], [out.view(-1)])
    return out


class _ByKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, activation: Activation) -> Tensor:
        assert activation.kernels is not None
        ctx.save_for_backward(inputs)
        ctx.activation = activation
        return _mapped(activation.kernels[0], inputs)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor, None]:
        return ctx.activation.backward(delta, *ctx.saved_tensors), None


ACTIVATIONS = {
    "mish": Activation(functional.mish, _aten.mish_backward, elementwise.MISH),
    "swish": Activation(functional.silu, _aten.silu_backward, elementwise.SILU),
    "gelu": Activation(functional.gelu, _aten.gelu_backward),
    "tanh": Activation(torch.tanh, lambda delta, x: _aten.tanh_backward(delta, x.tanh())),
    "relu": Activation(functional.relu, lambda delta, x: _aten.threshold_backward(delta, x, 0)),
}

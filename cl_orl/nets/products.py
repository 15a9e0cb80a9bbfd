"""A layer's matrix products, through cl-orl's kernels where they are in use, and else PyTorch's.

On a GPU they avoid `bmm` with an inner size of 1. PyTorch 2.13 sends those to a Triton kernel,
which needs a C compiler and Python's headers (pytorch#196977). Broadcasting gives the same product.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from cl_orl.kernels import sparse
from cl_orl.kernels.launch import ABSENT, takes
from cl_orl.kernels.matmul import HAS_BFLOAT16, can_pack, matmul
from cl_orl.nets.second_order import differentiable_gradients

Factor = Literal["left", "right"]
_ZERO = torch.zeros(1)
MULTIPLIES_IN = [torch.float32] + [torch.bfloat16] * (not torch.cpu._is_amx_tile_supported())
"""The types for which the kernels are used. With Intel's AMX, PyTorch is faster in bfloat16."""


def product(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    dtype: torch.dtype | None = None,
    relu: bool = False,
    gate: Tensor | None = None,
    out: Tensor | None = None,
    sums: Tensor | None = None,
    mostly_zero: Factor | None = None,
) -> Tensor:
    """bias + left @ right for each member, in code that is not differentiated.

    Args:
        dtype: The factors are rounded to this type. The result is in their own.
        relu: Whether negative results become zero.
        gate: The output of a ReLU. Where it is zero, so is the result.
        out: Where to write the result, with consecutive columns.
        sums: Where to write the sum of the rows of `right`, which is a bias's gradient.
        mostly_zero: A factor of which a ReLU has zeroed much, so that a CPU can skip that.
    """
    dtype = dtype or left.dtype
    fits = left.ndim == 3 and left.shape[::2] == right.shape[:2]  # If not, PyTorch says why.
    by_kernel = fits and takes(left, right) and dtype in MULTIPLIES_IN
    if by_kernel and (dtype == torch.float32 or HAS_BFLOAT16):
        left = left if can_pack(left) else left.contiguous()
        right = right if can_pack(right) and sums is None else right.contiguous()
        out = left.new_empty(*left.shape[:2], right.shape[2]) if out is None else out
        rows = [ABSENT if x is None else x.contiguous() for x in (bias, gate)]
        reads = [left, right, *rows, _ZERO if relu else ABSENT]
        writes = [out, ABSENT if sums is None else sums]
        skips = mostly_zero if dtype == torch.float32 and sparse.suits(right) else None
        is_bare = bias is None and gate is None and not relu
        if skips == "left":
            sparse.sparse_matmul(reads, writes)
        elif skips == "right" and is_bare and sparse.suits(left.mT):
            sparse.transposed([product(right.mT, left.mT, mostly_zero="left")], [out])
            if sums is not None:
                torch.sum(right, 1, keepdim=True, out=sums)
        else:
            matmul(reads, writes, dtype == torch.bfloat16)
        return out
    if sums is not None:
        torch.sum(right, 1, keepdim=True, out=sums)
    factors = left.to(dtype), right.to(dtype)
    if by_kernel:  # Rounded factors give the same in float32, and far sooner than in PyTorch.
        left, right = (factor.float() for factor in factors)
        return product(left, right, bias, relu=relu, gate=gate, out=out, mostly_zero=mostly_zero)
    if bias is not None:
        result = torch.baddbmm(bias.to(dtype), *factors)
    else:
        multiply = torch.mul if left.shape[2] == 1 else torch.bmm
        result = multiply(*factors, out=out if dtype == left.dtype else None)
    result = result.to(left.dtype) if out is None or result is out else out.copy_(result)
    if gate is not None:
        torch.ops.aten.threshold_backward.grad_input(result, gate, 0, grad_input=result)
    return result.relu_() if relu else result


def affine(
    bias: Tensor, values: Tensor, matrix: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    """bias + values @ matrix for each member, through autograd. `dtype` is as in `product`."""
    dtype = dtype or values.dtype
    if takes(values, matrix) and dtype in MULTIPLIES_IN:
        result: Tensor = _Affine.apply(bias, values, matrix, dtype)
    elif values.is_cpu or 1 not in (values.shape[1], matrix.shape[2]):
        result = torch.baddbmm(bias.to(dtype), values.to(dtype), matrix.to(dtype))
    else:  # The rows and the outputs are the inner sizes of the backward pass.
        result = bias + (values.unsqueeze(3) * matrix.unsqueeze(1)).sum(2)
    return result.to(values.dtype)


def powered(factor: Tensor, power: int | None) -> Tensor:
    """|factor| ** power, or without a power the factor itself."""
    return factor if power is None else factor.abs() ** power


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, bias: Tensor, values: Tensor, matrix: Tensor, dtype: torch.dtype
    ) -> Tensor:
        ctx.save_for_backward(bias, values, matrix)
        ctx.dtype = dtype
        return product(values, matrix, bias, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        bias, values, matrix = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiable_gradients(ctx, affine, [bias, values, matrix], delta)
        of_bias = of_values = of_matrix = None
        if ctx.needs_input_grad[0] or ctx.needs_input_grad[2]:
            of_bias = delta.new_empty(bias.shape)
            of_matrix = product(values.mT, delta, dtype=ctx.dtype, sums=of_bias)
        if ctx.needs_input_grad[1]:
            of_values = product(delta, matrix.mT, dtype=ctx.dtype)
        return of_bias, of_values, of_matrix, None

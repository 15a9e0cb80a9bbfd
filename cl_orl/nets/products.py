"""Batched matrix products that avoid `bmm` with an inner size of 1 on a GPU.

PyTorch 2.13 sends those to a Triton kernel, which needs a C compiler and Python's headers
(pytorch#196977). Broadcasting gives the same product.
"""

import torch
from torch import Tensor


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`torch.bmm`, for code that is not differentiated."""
    multiply = torch.mul if left.shape[2] == 1 and not left.is_cpu else torch.bmm
    return multiply(left, right, out=out)


def affine(bias: Tensor, values: Tensor, matrix: Tensor) -> Tensor:
    """`torch.baddbmm`. The rows and the outputs are the inner sizes of its backward pass."""
    if values.is_cpu or 1 not in (values.shape[1], matrix.shape[2]):
        return torch.baddbmm(bias, values, matrix)
    return bias + (values.unsqueeze(3) * matrix.unsqueeze(1)).sum(2)

"""The mean of a batch's losses or diagnostics, of which an update takes several."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from cl_orl.kernels.language import Variable, constant, total, vectors
from cl_orl.kernels.launch import Array, Kernel, Share, takes

_MOST_NUMBERS = 1 << 14  # Beyond that, PyTorch's pairwise sum is as quick and more accurate.


def mean(values: Tensor) -> Tensor:
    """The mean of all these numbers. It is differentiable."""
    if takes(values) and values.is_contiguous() and values.numel() <= _MOST_NUMBERS:
        result: Tensor = _Mean.apply(values)
        return result
    return values.mean()


@partial(Kernel, shared=False)
def _mean(share: Share, values: Array, out: Array) -> None:
    sums = Variable(constant(0.0))
    for offset, lanes in vectors(values.columns):
        sums.value += values.start.at(offset).load(lanes)
    count = values.columns.converted("sitofp", "float")
    out.start.store(total(sums.value) / count, out.columns)


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.shape = values.shape
        _mean([values.view(-1)], [out := values.new_empty(())])
        return out

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> Tensor:
        shape: torch.Size = ctx.shape
        return delta.expand(shape) / shape.numel()

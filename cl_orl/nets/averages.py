"""Means of a batch's losses, errors and diagnostics, of which an update takes several."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from cl_orl.kernels.language import Variable, constant, integer, loop, total, vectors
from cl_orl.kernels.launch import Array, Kernel, Share, takes

_MOST_NUMBERS = 1 << 14  # Beyond that, PyTorch's pairwise sum is as quick and more accurate.


def mean(values: Tensor) -> Tensor:
    """The mean of all these numbers. It is differentiable."""
    return row_means(values.view(-1)) if _suits(values) else values.mean()


def row_means(values: Tensor) -> Tensor:
    """The means over the last axis. They are differentiable."""
    means: Tensor = _RowMeans.apply(values) if _suits(values) else values.mean(-1)
    return means


def _suits(values: Tensor) -> bool:
    return takes(values) and values.is_contiguous() and values.numel() <= _MOST_NUMBERS


@partial(Kernel, shared=False)
def _row_means(share: Share, values: Array, out: Array) -> None:
    count = values.columns.converted("sitofp", "float")
    for row in loop(values.rows):
        sums = Variable(constant(0.0))
        for offset, lanes in vectors(values.columns):
            sums.value += values.row(integer(0), row).at(offset).load(lanes)
        out.start.at(row).store(total(sums.value) / count, integer(1))


class _RowMeans(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.shape, out = values.shape, values.new_empty(values.shape[:-1])
        _row_means([values.view(out.numel(), -1)], [out.view(-1)])
        return out

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> Tensor:
        shape: torch.Size = ctx.shape
        return delta.unsqueeze(-1).expand(shape) / shape[-1]

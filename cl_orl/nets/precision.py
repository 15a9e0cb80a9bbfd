"""Multiplying by wide hidden layers in bfloat16, which some CPUs do twice as fast.

Weights, gradients and the optimisers' moments stay in float32. So do a network's first layer,
which would round its inputs, and its heads, since a value of 400 would be rounded by up to 1.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

# In a narrower layer, converting costs more than it saves.
_LEAST_WIDTH = 128
_wide_type = ContextVar("wide_type", default=torch.float32)


@contextmanager
def wide_layers_in(dtype: torch.dtype) -> Iterator[None]:
    token = _wide_type.set(dtype)
    try:
        yield
    finally:
        _wide_type.reset(token)


def inner_type(matrix: Tensor) -> torch.dtype:
    """The type in which to multiply by this matrix, which lies between two hidden layers."""
    rounds = _wide_type.get() != torch.float32 and min(matrix.shape[-2:]) >= _LEAST_WIDTH
    return _wide_type.get() if rounds else matrix.dtype

"""Sending PyTorch's matrix products to cl-orl's kernel, whoever calls them: d3rlpy and users too.

PyTorch multiplies through MKL, which runs at half speed on processors that are not Intel's. So
its four CPU functions are replaced. Wherever the kernels are not in use, and for tensors that they
do not take, the replacement calls PyTorch's `out=` form, which gives what the function gave.
"""

import warnings
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from cl_orl.kernels.launch import ABSENT, LAUNCH, Launch, bind_launch, takes
from cl_orl.kernels.matmul import can_pack, matmul
from cl_orl.kernels.stand_ins import stand_in

_aten = torch.ops.aten
_AXES = {
    _aten.mm.default: 2,
    _aten.addmm.default: 2,
    _aten.bmm.default: 3,
    _aten.baddbmm.default: 3,
}
# With fewer for each matrix, PyTorch is done before the kernel has been called.
_LEAST_MULTIPLICATIONS = 1 << 17


@cache
def install() -> torch.library.Library:
    """Replace PyTorch's functions. That is for good, since another thread may be inside one."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in _AXES:
            library.impl(op, partial(_replacement, op), "CPU")
    return library


def bound(op: OpOverload, args: Any, kwargs: Any, outputs: list[Tensor]) -> Launch | None:
    """A kernel that repeats a recorded operation on these tensors. None if PyTorch has to."""
    if op is LAUNCH:
        return bind_launch(*args)
    if op in _AXES:
        return _product(op, *outputs, *args, **kwargs)
    return stand_in(op, args, kwargs, outputs) if op.namespace == "aten" else None


def _replacement(op: OpOverload, *args: Tensor, **kwargs: Any) -> Tensor:
    out = args[-1].new_empty(0)
    if launch := _product(op, out, *args, **kwargs):
        launch()
    else:
        getattr(torch, op.overloadpacket.__name__)(*args, **kwargs, out=out)
    return out


def _product(
    op: OpOverload, out: Tensor, *tensors: Tensor, beta: float = 1, alpha: float = 1
) -> Launch | None:
    """The kernel that writes this product into `out`, which it resizes, if the kernel suits it."""
    *added, left, right = tensors
    if not (left.ndim == right.ndim == _AXES[op] and alpha == beta == 1 and takes(*tensors)):
        return None
    *members, rows, inner = left.shape
    shape = (*members, rows, columns := right.shape[-1])
    # PyTorch is quick with a vector.
    is_worth_it = min(rows, columns) > 1 and rows * inner * columns >= _LEAST_MULTIPLICATIONS
    fits = right.shape[:-1] == (*members, inner) and all(_is_bias(x, shape) for x in added)
    if not (is_worth_it and fits and can_pack(right)):
        return None
    bias = added[0] if added else ABSENT
    return matmul.bind([left, right, bias, ABSENT, ABSENT, out.resize_(shape), ABSENT], [False])


def _is_bias(bias: Tensor, shape: tuple[int, ...]) -> bool:
    pairs = zip(bias.shape[::-1], shape[::-1], strict=False)
    broadcasts = 0 < bias.ndim <= len(shape) and all(own in (1, size) for own, size in pairs)
    return broadcasts and bias.shape[-1] == shape[-1] and bias.stride(-1) == 1

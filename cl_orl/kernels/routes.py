"""Sending PyTorch's matrix products to cl-orl's kernel, whoever calls them: d3rlpy and users too.

PyTorch multiplies through MKL, which leaves the AVX-512 of AMD's processors unused. From Zen 5 on
that halves its speed, and there its four CPU functions are replaced. Wherever the kernels are not
in use, and for tensors that they do not take, the replacement calls PyTorch's `out=` form, which
gives what the function gave. Elsewhere the detour through Python would cost more than it saves.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from cl_orl.kernels.compiler import zen_generation
from cl_orl.kernels.language import LANES
from cl_orl.kernels.launch import ABSENT, AVAILABLE, LAUNCH, Launch, bind_launch, takes
from cl_orl.kernels.matmul import can_pack, matmul
from cl_orl.kernels.stand_ins import stand_in

ROUTED = AVAILABLE and LANES == 16 and zen_generation() >= 5
"""Whether products are sent to the kernel on this processor."""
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
            own = getattr(torch, op.overloadpacket.__name__)
            library.impl(op, partial(_replacement, op, own), "CPU")
    return library


def bound(op: OpOverload, args: Any, kwargs: Any, outputs: list[Tensor]) -> Launch | None:
    """A kernel that repeats a recorded operation on these tensors. None if PyTorch has to."""
    if op is LAUNCH:
        return bind_launch(*args)
    if op in _AXES:
        is_routed = _routed_shape(op, args, kwargs) is not None
        return matmul.bind(_arrays(args, *outputs), [False]) if is_routed else None
    return stand_in(op, args, kwargs, outputs) if op.namespace == "aten" else None


def _replacement(
    op: OpOverload, own: Callable[..., Tensor], *args: Tensor, **kwargs: Any
) -> Tensor:
    if (shape := _routed_shape(op, args, kwargs)) is None:
        return own(*args, **kwargs, out=args[-1].new_empty(0))
    matmul.bind(_arrays(args, out := args[-1].new_empty(shape)), [False])()
    return out


def _arrays(args: Sequence[Tensor], out: Tensor) -> list[Tensor]:
    """What the kernels take, for these arguments of PyTorch's."""
    return [*args[-2:], args[0] if len(args) == 3 else ABSENT, ABSENT, ABSENT, out, ABSENT]


def _routed_shape(op: OpOverload, args: Sequence[Tensor], scales: Any) -> tuple[int, ...] | None:
    """The shape of this product, if the kernels suit it."""
    *added, left, right = args
    if not (ROUTED and left.ndim == right.ndim == _AXES[op]):
        return None
    *members, rows, inner = left.shape
    shape = (*members, rows, columns := right.shape[-1])
    if min(rows, columns) == 1 or rows * inner * columns < _LEAST_MULTIPLICATIONS:
        return None  # PyTorch is quick with a vector too.
    fits = right.shape[:-1] == (*members, inner) and all(_is_bias(x, shape) for x in added)
    is_plain = set(scales.values()) <= {1} and can_pack(left) and can_pack(right)
    return shape if fits and is_plain and takes(*args) else None


def _is_bias(bias: Tensor, shape: tuple[int, ...]) -> bool:
    pairs = zip(bias.shape[::-1], shape[::-1], strict=False)
    broadcasts = 0 < bias.ndim <= len(shape) and all(own in (1, size) for own, size in pairs)
    return broadcasts and bias.shape[-1] == shape[-1] and bias.stride(-1) == 1

"""Kernels that stand in for PyTorch's simplest operations when a step is replayed.

On a batch's few hundred numbers, PyTorch takes ten times as long to set up an operation as to
do it. Each stand-in only copies, compares or rounds as IEEE 754 prescribes, so it gives PyTorch's
very numbers. Whatever PyTorch approximates, or sums in an order of its own, has none.
"""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch._ops import OpOverload

from cl_orl.kernels.language import (
    INT,
    Value,
    at_least,
    at_most,
    constant,
    integer,
    intrinsic,
    loop,
    vectors,
    when,
    where,
)
from cl_orl.kernels.launch import ABSENT, Array, Kernel, Launch, Share, takes

_aten = torch.ops.aten
Operand = Tensor | float
Formula = Callable[..., Value]
_NO_REDUCTION, _ROWS_AHEAD = 0, 24


def _minimum(x: Value, y: Value) -> Value:
    """As in PyTorch, it is NaN if either is."""
    return where(y.equals(y), at_most(x, y), y)


def _maximum(x: Value, y: Value) -> Value:
    return where(y.equals(y), at_least(x, y), y)


_FORMULAS: dict[str, Formula] = {
    "copy": lambda x: x,
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "rsub": lambda x, y: y - x,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "neg": lambda x: x * -1.0,
    "abs": lambda x: intrinsic("fabs", x),
    "reciprocal": lambda x: constant(1.0) / x,
    "clamp": lambda x, low, high: _minimum(_maximum(x, low), high),
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "maximum": _maximum,
    "minimum": _minimum,
    "threshold_backward": lambda delta, x, limit: where(x <= limit, constant(0.0), delta),
    "mse_loss": lambda x, y: (x - y) * (x - y),
    "mse_loss_backward": lambda delta, x, y: (x - y) * 2.0 * delta,
}
"""By the name of the operation, whose arguments are the formula's."""


def stand_in(op: OpOverload, args: Any, kwargs: Any, outputs: list[Tensor]) -> Launch | None:
    """A kernel that writes this operation's `outputs` or, if it is in place, its first argument."""
    name = op.overloadpacket.__name__
    out = outputs[0] if outputs else args[0] if name.endswith("_") else None
    if len(outputs) > 1 or kwargs.keys() - {"memory_format"} or not _is_float(out):
        return None
    name = name.removesuffix("_")
    if name.startswith("mse_loss"):
        *args, reduction = args
        if not (isinstance(reduction, int) and reduction == _NO_REDUCTION):
            return None
    if name in _SPECIAL:
        return _SPECIAL[name](out, *args)
    return _pointwise(name, out, *args) if name in _FORMULAS else None


def _is_float(operand: object) -> TypeGuard[Tensor]:
    return isinstance(operand, Tensor) and takes(operand)


def _write_pointwise(
    formula: Formula, share: Share, x: Array, y: Array, z: Array, out: Array, *steps: float
) -> None:
    """An operand whose step is 0 has one number for a whole row."""
    for member in loop(out.members):
        for row in loop(out.rows):
            starts = [array.row(member, row) for array in (x, y, z)]
            for offset, lanes in vectors(out.columns):
                values = [
                    start.at(offset).load(lanes) if step else start.read().spread()
                    for start, step in zip(starts, steps, strict=False)
                ]
                out.row(member, row).at(offset).store(formula(*values), lanes)


_POINTWISE = {
    name: Kernel(partial(_write_pointwise, formula), shared=False)
    for name, formula in _FORMULAS.items()
}


def _pointwise(name: str, out: Tensor, *operands: Operand) -> Launch | None:
    tensors = [torch.tensor(x, dtype=out.dtype) if type(x) in (int, float) else x for x in operands]
    wanted = len(inspect.signature(_FORMULAS[name]).parameters)
    if len(tensors) != wanted or not all(map(_is_float, tensors)):
        return None
    *inputs, out = _fewest_axes([*(torch.as_tensor(x).expand_as(out) for x in tensors), out])
    if out.ndim > 3:
        return None
    steps = [x.stride(-1) for x in inputs]
    if out.stride(-1) > 1 or max(steps) > 1:  # Each row becomes one number.
        if out.ndim == 3:
            return None
        *inputs, out = (x.unsqueeze(-1) for x in (*inputs, out))
        steps = [0] * wanted
    return _POINTWISE[name].bind([*inputs, *[ABSENT] * (3 - wanted), out], steps)


def _fewest_axes(tensors: list[Tensor]) -> list[Tensor]:
    """Views of tensors of one shape, in which all axes are merged that can be in each of them."""
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(tensors[0].shape):
        strides = [x.stride(axis) for x in tensors]
        if axes and axes[-1][1] == [stride * size for stride in strides]:
            axes[-1] = axes[-1][0] * size, strides
        elif size > 1:
            axes.append((size, strides))
    sizes, by_axis = zip(*axes or [(1, [0] * len(tensors))], strict=True)
    return [x.as_strided(sizes, own) for x, *own in zip(tensors, *by_axis, strict=True)]


def _in_turn(*launches: Launch | None) -> Launch | None:
    present = list(filter(None, launches))

    def launch() -> None:
        for each in present:
            each()

    return launch if len(present) == len(launches) else None


def _copy(out: Tensor, source: Operand) -> Launch | None:
    return _pointwise("copy", out, source)


def _cat(out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> Launch | None:
    if not all(map(_is_float, parts)):
        return None
    return _in_turn(*map(_copy, out.split([part.shape[dim] for part in parts], dim), parts))


def _of_two(name: str, out: Tensor, both: Tensor, dims: Any = (), _: bool = False) -> Launch | None:
    """A reduction over an axis of two, such as that of twin critics."""
    if not (dims and len(dims) == 1 and both.ndim and both.shape[dims[0]] == 2):
        return None
    first, second = both.unbind(dims[0])
    return _pointwise(name, out.view_as(first), first, second)


def _slice_backward(
    out: Tensor, delta: Tensor, _: Any, dim: int, start: int, end: int, step: int
) -> Launch | None:
    return _in_turn(_copy(out, 0.0), _copy(_aten.slice(out, dim, start, end, step), delta))


def _select_backward(out: Tensor, delta: Tensor, _: Any, dim: int, index: int) -> Launch | None:
    return _in_turn(_copy(out, 0.0), _copy(out.select(dim, index), delta))


@partial(Kernel, shared=False)
def _take_rows(share: Share, source: Array, indices: Array, out: Array, fault: Array) -> None:
    """out = source[indices]. An index that is out of range sets `fault` instead."""

    def index_of(row: Value) -> Value:
        return indices.start.at(row * indices.column_stride * 2).read(INT)

    for row in loop(out.rows):
        # A dataset is larger than the cache, so later rows are fetched meanwhile.
        later = source.row(integer(0), index_of(at_most(row + _ROWS_AHEAD, out.rows - 1)))
        later.prefetch()
        later.at(out.columns - 1).prefetch()
        index = index_of(row)
        is_valid = (index > -1) & (index < source.rows)
        with when(is_valid):
            start, target = source.row(integer(0), index), out.row(integer(0), row)
            for offset, lanes in vectors(out.columns):
                target.at(offset).store(start.at(offset).load(lanes), lanes)
        with when(is_valid.equals(0)):
            fault.start.store(constant(1.0, "float"))


def _index_select(out: Tensor, source: Tensor, dim: int, indices: Tensor) -> Launch | None:
    is_plain = source.ndim and source.is_contiguous() and out.is_contiguous()
    if not (dim == 0 and is_plain and indices.dtype == torch.int64):
        return None
    rows, fault = [x.view(len(x), -1) for x in (source, out)], torch.zeros(1, dtype=out.dtype)
    take = _take_rows.bind([rows[0], indices, rows[1], fault])
    flag = ctypes.c_float.from_address(fault.data_ptr())

    def launch() -> None:
        take()
        if flag.value:
            flag.value = 0
            source.index_select(0, indices)  # It raises PyTorch's error.

    return launch


_SPECIAL: dict[str, Callable[..., Launch | None]] = {
    "clone": _copy,
    "copy": lambda out, _, source, *non_blocking: _copy(out, source),
    "zero": lambda out, _: _copy(out, 0.0),
    "pow": lambda out, x, y: _pointwise("mul", out, x, x) if type(y) is int and y == 2 else None,
    "cat": _cat,
    "stack": lambda out, parts, dim=0: _in_turn(*map(_copy, out.unbind(dim), parts)),
    "amin": partial(_of_two, "minimum"),
    "sum": partial(_of_two, "add"),
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "index_select": _index_select,
}

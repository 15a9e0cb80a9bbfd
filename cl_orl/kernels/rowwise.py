"""Kernels that work on one row of features at a time: layer normalisation, and each row's own head.

They are compiled for one `width`, so that a row stays in the registers. Columns are consecutive
in memory. A backward pass adds up rows in order, and so gives each thread whole members.
"""

import math
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from cl_orl.kernels.language import (
    INT,
    LANES,
    Value,
    Variable,
    constant,
    first_lanes,
    integer,
    intrinsic,
    loop,
    scratch,
    total,
    vectors,
    when,
    where,
)
from cl_orl.kernels.launch import Array, Kernel, Share, takes

_WIDEST = 2048  # A wider row would make the code too long.
_Row = list[Value]


def takes_rows(*tensors: Tensor) -> bool:
    """Whether these kernels are in use, and can work on these tensors' rows."""
    return takes(*tensors) and all(x.is_contiguous() and x.shape[2] <= _WIDEST for x in tensors)


@Kernel
def normalise(
    share: Share, values: Array, gain: Array, bias: Array, out: Array, width: float, eps: float
) -> None:
    """out = (values - mean) / sqrt(variance + eps) * gain + bias, over each row."""
    for member, row in _own_rows(share, values):
        standard, _ = _standardised(_load(values.row(member, row), width), width, eps)
        gains, biases = _load(gain.row(member), width), _load(bias.row(member), width)
        _store(out.row(member, row), list(map(_fma, standard, gains, biases)), width)


@Kernel
def normalise_backward(
    share: Share,
    delta: Array,
    values: Array,
    gain: Array,
    out: Array,
    of_gain: Array,
    of_bias: Array,
    width: float,
    eps: float,
    gated: float,
) -> None:
    """`out` is the gradient in `values`, and if `gated` in the input of the ReLU that gave them.

    The gradients `of_gain` and `of_bias` are optional.
    """
    for member in _own_members(share, values):
        with when(of_gain.is_given):
            for gradient in (of_gain, of_bias):
                _store(gradient.row(member), [constant(0.0)] * len(_pieces(width)), width)
        for row in loop(values.rows):
            seen, deltas = (_load(x.row(member, row), width) for x in (values, delta))
            standard, scale = _standardised(seen, width, eps)
            inner = _products(deltas, _load(gain.row(member), width))
            mean, slope = (_sum(x) * (1 / width) for x in (inner, _products(inner, standard)))
            found = [
                (d - _fma(x, slope, mean)) * scale for d, x in zip(inner, standard, strict=True)
            ]
            _store(out.row(member, row), _gated(found, seen) if gated else found, width)
            with when(of_gain.is_given):
                _add_to(of_gain.row(member), _products(deltas, standard), width)
                _add_to(of_bias.row(member), deltas, width)


@Kernel
def own_head(
    share: Share, features: Array, heads: Array, tasks: Array, out: Array, width: float
) -> None:
    """out = each row of `features` through the head that `tasks` names, or else the first.

    `heads` is [members, heads * outputs, width + 1], with the bias last. A task that has no head
    gets NaN.
    """
    for member, row in _own_rows(share, features):
        seen = _load(features.row(member, row), width)
        first, exists = _first_output(tasks, row, heads, out)
        for output in loop(out.columns):
            weights = heads.row(member, first + output)
            value = _sum(_products(seen, _load(weights, width))) + weights.at(int(width)).read()
            out.row(member, row).at(output).store(where(exists, value, math.nan), integer(1))


@Kernel
def own_head_backward(
    share: Share,
    delta: Array,
    features: Array,
    heads: Array,
    tasks: Array,
    out: Array,
    of_heads: Array,
    width: float,
    gated: float,
) -> None:
    """`out` is the gradient in `features`, and if `gated` in the input of the ReLU that gave them.

    The gradient in the heads is added to `of_heads`, which is optional.
    """
    for member in _own_members(share, features):
        for row in loop(features.rows):
            seen = _load(features.row(member, row), width)
            first, _ = _first_output(tasks, row, heads, delta)
            sums = [Variable(constant(0.0)) for _ in seen]
            for output in loop(delta.columns):
                own = delta.row(member, row).at(output * delta.column_stride).read()
                weights = _load(heads.row(member, first + output), width)
                for each, weight in zip(sums, weights, strict=True):
                    each.value = _fma(weight, own, each.value)
                with when(of_heads.is_given):
                    gradient = of_heads.row(member, first + output)
                    _add_to(gradient, [x * own for x in seen], width)
                    gradient.at(int(width)).store(gradient.at(int(width)).read() + own)
            found = [each.value for each in sums]
            _store(out.row(member, row), _gated(found, seen) if gated else found, width)


def _own_rows(share: Share, array: Array) -> Iterator[tuple[Value, Value]]:
    for member, first, count in share.blocks(array):
        for row in loop(first + count, start=first):
            yield member, row


def _own_members(share: Share, array: Array) -> Iterator[Value]:
    first, stop = share.of(array.members)
    return loop(stop, start=first)


def _first_output(tasks: Array, row: Value, heads: Array, outputs: Array) -> tuple[Value, Value]:
    """Where this row's head starts in `heads`, and whether its task has one. If not, that is 0."""
    task = Variable(integer(0))
    with when(tasks.is_given):
        task.value = tasks.start.at(row * tasks.column_stride * 2).read(INT)
    exists = (task.value > -1) & (task.value < heads.rows // outputs.columns)
    return where(exists, task.value * outputs.columns, 0), exists


def _standardised(row: _Row, width: float, eps: float) -> tuple[_Row, Value]:
    """The row with a mean of 0 and a variance of 1, and what it was multiplied by."""
    mean = _sum(row) * (1 / width)
    centred = [x - mean for x in row]
    if (lanes := _pieces(width)[-1][1]) is not None:
        centred[-1] = where(first_lanes(lanes), centred[-1], 0.0)
    scale = constant(1.0) / intrinsic("sqrt", _sum(_products(centred, centred)) * (1 / width) + eps)
    return [x * scale for x in centred], scale


def _pieces(width: float) -> list[tuple[int, Value | None]]:
    """Where each vector of a row starts, and its lanes unless it is whole."""
    starts = range(0, int(width), LANES)
    return [(at, integer(int(width) - at) if width - at < LANES else None) for at in starts]


def _load(place: Value, width: float) -> _Row:
    return [place.at(at).load(lanes) for at, lanes in _pieces(width)]


def _store(place: Value, row: _Row, width: float) -> None:
    for (at, lanes), vector in zip(_pieces(width), row, strict=True):
        place.at(at).store(vector, lanes)


def _add_to(place: Value, row: _Row, width: float) -> None:
    for (at, lanes), vector in zip(_pieces(width), row, strict=True):
        place.at(at).store(place.at(at).load(lanes) + vector, lanes)


def _products(one: _Row, other: _Row) -> _Row:
    return [a * b for a, b in zip(one, other, strict=True)]


def _sum(row: _Row) -> Value:
    """The sum of all its numbers, in every lane. Four sums run side by side."""
    parts = [sum(row[start + 4 :: 4], row[start]) for start in range(min(4, len(row)))]
    return total(sum(parts[1:], parts[0]))


def _gated(gradient: _Row, outputs: _Row) -> _Row:
    return [where(y <= 0.0, constant(0.0), d) for d, y in zip(gradient, outputs, strict=True)]


def _fma(left: Value, right: Value, added: Value) -> Value:
    return intrinsic("fma", left, right, added)


@partial(Kernel, shared=False)
def restore_idle_heads(share: Share, gradient: Array, before: Array, heads: Array) -> None:
    """Each row is a head. Those in which no member has any gradient become as they were."""
    for head in loop(heads.rows):
        size = Variable(constant(0.0))
        for member in loop(gradient.members):
            for offset, lanes in vectors(gradient.columns):
                size.value += intrinsic("fabs", gradient.row(member, head).at(offset).load(lanes))
        (place := scratch(LANES)).store(total(size.value))
        with when(place.read().equals(0.0)):
            for member in loop(heads.members):
                for offset, lanes in vectors(heads.columns):
                    old = before.row(member, head).at(offset).load(lanes)
                    heads.row(member, head).at(offset).store(old, lanes)

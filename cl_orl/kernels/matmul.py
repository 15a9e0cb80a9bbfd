"""Batched matrix products, with a layer's bias, ReLU and rounding to bfloat16 in the same pass.

The method is that of Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication",
2008. A panel of the right factor is packed into consecutive vectors, and a tile of the result is
summed in registers. Each result is summed in the order of the inner axis, whatever its tile.

A *word* is what one lane multiplies: a float32, or two bfloat16 that follow each other on the
inner axis. Factors are rounded as they are packed, so every tensor stays in float32.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from cl_orl.kernels.language import (
    LANES,
    VECTOR,
    Value,
    Variable,
    at_least,
    at_most,
    call,
    constant,
    integer,
    intrinsic,
    loop,
    scratch,
    shuffle,
    when,
    where,
)
from cl_orl.kernels.launch import Array, Kernel, Share

HAS_BFLOAT16 = LANES == 16 and torch.cpu._is_avx512_bf16_supported()
"""Whether the kernel can be `rounded`."""

_TILES = {4: 6, 2: 8, 1: 8} if LANES == 16 else {2: 6, 1: 8}
"""The rows of a tile that is so many vectors wide. It must fit into the registers."""
_PANEL = max(_TILES) * LANES
_WORDS, _ROWS = 256, 384
"""A block of the left factor has at most so many words and rows, to stay in the cache."""
_FEW_WORDS = 32
"""With no more than these, a tile would wait for the memory into which it is stored."""
_STRIP = _WORDS * LANES
"""The packed words of one vector's worth of columns."""
_BFLOATS = "<32 x bfloat>"


def can_pack(factor: Tensor) -> bool:
    """Whether its rows or its columns are consecutive in memory, and neither are repeated."""
    (rows, columns), (down, across) = factor.shape[-2:], factor.stride()[-2:]
    return min(down if rows > 1 else 1, across if columns > 1 else 1) == 1


@Kernel
def matmul(
    share: Share,
    left: Array,
    right: Array,
    bias: Array,
    gate: Array,
    floor: Array,
    out: Array,
    sums: Array,
    rounded: float,
) -> None:
    """out = max(bias + left @ right, floor), but zero where gate <= 0. sums = right.sum(rows).

    `bias`, `gate`, `floor` (one number) and `sums` are optional. Their columns and those of `out`
    are consecutive in memory, as are either the rows or the columns of each factor.
    """
    per_word = 2 if rounded else 1
    panel, zeros = scratch(max(_TILES) * _STRIP), scratch(_PANEL)
    packed_left = scratch(_ROWS * _WORDS if rounded else 1)
    for offset in range(0, _PANEL, LANES):
        zeros.at(offset).store(constant(0.0))
    least = where(floor.is_given, floor.start, zeros).read()
    for member, first, rows in share.blocks(out, _ROWS):
        for inner in loop(left.columns, _WORDS * per_word):
            depth = at_most(left.columns - inner, _WORDS * per_word)
            words = (depth + (per_word - 1)) // per_word
            is_first, is_last = inner.equals(0), (inner + depth).equals(left.columns)
            block = left.row(member, first).at(inner * left.column_stride)
            if rounded:
                row_of, step = _round_left(block, left, depth, rows, packed_left)
            else:
                row_of, step = partial(_strided_row, block, left.row_stride), left.column_stride
            for column in loop(out.columns, _PANEL):
                columns = at_most(out.columns - column, _PANEL)
                source = right.row(member, inner).at(column * right.column_stride)
                _pack(
                    source, right.row_stride, right.column_stride, depth, columns, panel, per_word
                )
                with when(sums.is_given & first.equals(0)):
                    into = sums.row(member).at(column)
                    _add_rows(source, right.row_stride, depth, columns, into, is_first)
                target = out.row(member, first).at(column), out.row_stride
                offsets = where(bias.is_given, bias.row(member, first).at(column), zeros)
                start = (
                    where(is_first, offsets, target[0]),
                    where(is_first, where(bias.is_given, bias.row_stride, 0), target[1]),
                )
                gates = gate.row(member, first).at(column), gate.row_stride
                for width, height in _TILES.items():
                    with when((columns > width // 2 * LANES) & (columns <= width * LANES)):
                        for top in loop(rows, height):
                            # Past the last row, a tile computes and stores that row again.
                            own = [at_most(top + row, rows - 1) for row in range(height)]
                            tile = _Tile(own, columns, width, start)
                            with when(gate.is_given):
                                tile.fetch(gates)
                            with when(words <= _FEW_WORDS):
                                tile.fetch(target)
                            tile.multiply(row_of, step, panel, words, rounded=bool(rounded))
                            with when(floor.is_given & is_last):
                                tile.raise_to(least.spread())
                            with when(gate.is_given & is_last):
                                tile.gate(gates)
                            tile.store(target)


_Matrix = tuple[Value, Value]
"""The address of a block's first number, and the stride of its rows."""


class _Tile:
    """Some rows of one panel of the result, in registers."""

    def __init__(self, rows: list[Value], columns: Value, width: int, start: _Matrix) -> None:
        self._rows = rows
        self._lanes = [columns - v * LANES if v >= width // 2 else None for v in range(width)]
        self._sums = [Variable(place.load(lanes)) for place, lanes in self._places(start)]

    def _places(self, matrix: _Matrix) -> list[tuple[Value, Value | None]]:
        starts = [_strided_row(*matrix, row) for row in self._rows]
        return [(x.at(v * LANES), lanes) for x in starts for v, lanes in enumerate(self._lanes)]

    def fetch(self, matrix: _Matrix) -> None:
        for place, _ in self._places(matrix):
            place.prefetch()

    def multiply(
        self,
        row_of: Callable[[Value], Value],
        step: Value,
        panel: Value,
        words: Value,
        *,
        rounded: bool,
    ) -> None:
        rows, width = list(map(row_of, self._rows)), len(self._lanes)
        for word in loop(words):
            place, offset, sums = panel.at(word * LANES), word * step, iter(self._sums)
            columns = [place.at(v * _STRIP).load() for v in range(width)]
            for row in rows:
                factor = row.at(offset).read().spread()
                for column, own in zip(columns, sums, strict=False):
                    own.value = (_dot_pairs if rounded else _fma)(factor, column, own.value)

    def raise_to(self, least: Value) -> None:
        for own in self._sums:
            own.value = at_least(own.value, least)

    def gate(self, gates: _Matrix) -> None:
        for own, (place, lanes) in zip(self._sums, self._places(gates), strict=True):
            own.value = where(place.load(lanes) <= 0.0, constant(0.0), own.value)

    def store(self, target: _Matrix) -> None:
        for own, (place, lanes) in zip(self._sums, self._places(target), strict=True):
            place.store(own.value, lanes)


def _strided_row(block: Value, stride: Value, row: Value) -> Value:
    return block.at(row * stride)


def _round_left(
    block: Value, left: Array, depth: Value, rows: Value, packed: Value
) -> tuple[Callable[[Value], Value], Value]:
    """Pack a block in the order in which it lies. Give each row's first word, and their stride."""
    by_row = left.column_stride <= 1
    with when(by_row):
        for row in loop(rows):
            for inner in loop(depth, 2 * LANES):
                start = block.at(row * left.row_stride + inner)
                parts = [start.at(at).load(depth - inner - at) for at in (0, LANES)]
                packed.at(row * _WORDS + inner // 2).store(_as_words(parts, interleave=False))
    with when(left.column_stride > 1):
        _pack(block, left.column_stride, integer(1), depth, rows, packed, 2)

    def row_of(row: Value) -> Value:
        return packed.at(where(by_row, row * _WORDS, row // LANES * _STRIP + row % LANES))

    return row_of, where(by_row, integer(1), LANES)


def _pack(
    source: Value,
    inner_stride: Value,
    stride: Value,
    depth: Value,
    columns: Value,
    packed: Value,
    per_word: int,
) -> None:
    """Copy [depth, columns] into strips of [words, LANES], with zeros beyond its edges."""
    words = (depth + (per_word - 1)) // per_word
    for column in loop(columns, LANES):
        strip, lanes = packed.at(column * _WORDS), columns - column
        with when(stride <= 1):
            for word in loop(words):
                rows = [word * per_word + half for half in range(per_word)]
                parts = [
                    source.at(row * inner_stride + column).load(where(row < depth, lanes, 0))
                    for row in rows
                ]
                strip.at(word * LANES).store(_as_words(parts, interleave=True))
        with when(stride > 1):
            for word in loop(words, LANES):
                square, inner = strip.at(word * LANES), word * per_word
                for lane in loop(LANES):
                    start = source.at((column + lane) * stride + inner)
                    count = where(lane < lanes, depth - inner, 0)
                    parts = [start.at(i * LANES).load(count - i * LANES) for i in range(per_word)]
                    square.at(lane * LANES).store(_as_words(parts, interleave=False))
                places = [square.at(row * LANES) for row in range(LANES)]
                for place, row in zip(places, transpose([x.load() for x in places]), strict=True):
                    place.store(row)


def _as_words(parts: list[Value], *, interleave: bool) -> Value:
    """One vector as it is, or two rounded to the nearest bfloat16."""
    if len(parts) == 1:
        return parts[0]
    both = call(_BFLOATS, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", parts[1], parts[0])
    if interleave:
        both = both.converted("bitcast", "<32 x i16>")
        both = shuffle(both, both, [lane + half for lane in range(LANES) for half in (0, LANES)])
    return both.converted("bitcast", VECTOR)


def transpose(rows: list[Value]) -> list[Value]:
    """Interleaving the upper half of the rows with the lower, log2(LANES) times, transposes."""
    half = LANES // 2
    orders = [[at + i // 2 + i % 2 * LANES for i in range(LANES)] for at in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        rows = [shuffle(rows[i], rows[i + half], order) for i in range(half) for order in orders]
    return rows


def _add_rows(
    source: Value, stride: Value, rows: Value, columns: Value, sums: Value, is_first: Value
) -> None:
    lanes = {offset: columns - offset for offset in range(0, _PANEL, LANES)}
    own = {at: Variable(sums.at(at).load(where(is_first, integer(0), lanes[at]))) for at in lanes}
    for row in loop(rows):
        for at in lanes:
            own[at].value += source.at(row * stride + at).load(lanes[at])
    for at in lanes:
        sums.at(at).store(own[at].value, lanes[at])


def _fma(left: Value, right: Value, total: Value) -> Value:
    return intrinsic("fma", left, right, total)


def _dot_pairs(left: Value, right: Value, total: Value) -> Value:
    pairs = (vector.converted("bitcast", _BFLOATS) for vector in (left, right))
    return call(VECTOR, "llvm.x86.avx512bf16.dpbf16ps.512", total, *pairs)

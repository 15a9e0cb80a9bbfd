"""The matrix product for a left factor that is mostly zeros, as a ReLU leaves values and gradients.

It skips the zeros. What remains is summed in `matmul`'s order, so finite factors give `matmul`'s
very numbers. One row of the result is in the registers at a time, and a bit mask says which rows
of the right factor to add to it.
"""

from torch import Tensor

from cl_orl.kernels.language import (
    INT,
    LANES,
    Value,
    Variable,
    at_least,
    at_most,
    call,
    constant,
    integer,
    intrinsic,
    loop,
    repeat_while,
    scratch,
    when,
    where,
)
from cl_orl.kernels.launch import Array, Kernel, Share
from cl_orl.kernels.matmul import transpose

_VECTORS = 8  # So many independent sums keep both of a core's multipliers busy.
_PANEL, _BITS, _ROWS = _VECTORS * LANES, 64, 256
_DEPTH = 8192 // _PANEL  # A panel of the right factor has 32 KiB, and so stays in the first cache.
_MASKS = _DEPTH // _BITS
_PITCH = _DEPTH + 16  # Rows that lie a power of two apart would evict each other.


def suits(right: Tensor) -> bool:
    """Whether this right factor is a whole number of panels wide."""
    return right.shape[-1] % _PANEL == 0


@Kernel
def sparse_matmul(
    share: Share,
    left: Array,
    right: Array,
    bias: Array,
    gate: Array,
    floor: Array,
    out: Array,
    sums: Array,
) -> None:
    """As `matmul` in float32, for a `right` that `suits` it."""
    panel, copied = scratch(_DEPTH * _PANEL), scratch(_ROWS * _PITCH)
    masks, zeros = scratch(_ROWS * _MASKS * 2), scratch(_PANEL)
    _store(zeros, [constant(0.0)] * _VECTORS)
    least = where(floor.is_given, floor.start, zeros).read().spread()
    is_transposed = left.column_stride > 1
    for member, first, rows in share.blocks(out, _ROWS):
        for inner in loop(left.columns, _DEPTH):
            depth = at_most(left.columns - inner, _DEPTH)
            is_first, is_last = inner.equals(0), (inner + depth).equals(left.columns)
            block = left.row(member, first).at(inner * left.column_stride)
            with when(is_transposed):
                _copy_transposed(block, left.column_stride, rows, depth, copied, _PITCH)
            block = where(is_transposed, copied, block)
            stride = where(is_transposed, integer(_PITCH), left.row_stride)
            for row in loop(rows):
                for at in loop(depth, _BITS):
                    mask = _nonzero(block.at(row * stride + at), depth - at)
                    _mask_of(masks, row, at).store(mask)
            for column in loop(out.columns, _PANEL):
                source = right.row(member, inner).at(column * right.column_stride)
                with when(right.column_stride > 1):
                    _copy_transposed(
                        source, right.column_stride, depth, integer(_PANEL), panel, _PANEL
                    )
                with when(right.column_stride <= 1):
                    for row in loop(depth):
                        _store(panel.at(row * _PANEL), _load(source.at(row * right.row_stride)))
                with when(sums.is_given & first.equals(0)):
                    into = sums.row(member).at(column)
                    totals = list(map(Variable, _load(where(is_first, zeros, into))))
                    for row in loop(depth):
                        for total, own in zip(totals, _load(panel.at(row * _PANEL)), strict=True):
                            total.value += own
                    _store(into, [total.value for total in totals])
                for row in loop(rows):
                    target, offsets, gates = (
                        x.row(member, first + row).at(column) for x in (out, bias, gate)
                    )
                    start = where(is_first, where(bias.is_given, offsets, zeros), target)
                    totals = list(map(Variable, _load(start)))
                    for at in loop(depth, _BITS):
                        mask = _mask_of(masks, row, at).read(INT)
                        _add_scaled(
                            totals, mask, block.at(row * stride + at), panel.at(at * _PANEL)
                        )
                    with when(floor.is_given & is_last):
                        for total in totals:
                            total.value = at_least(total.value, least)
                    with when(gate.is_given & is_last):
                        for total, own in zip(totals, _load(gates), strict=True):
                            total.value = where(own <= 0.0, constant(0.0), total.value)
                    _store(target, [total.value for total in totals])


@Kernel
def transposed(share: Share, values: Array, out: Array) -> None:
    """out = values.mT, for sizes that `suits` accepts and columns that are consecutive."""
    first, stop = share.of(out.members)
    for member in loop(stop, start=first):
        source, target = values.row(member), out.row(member)
        _copy_transposed(source, values.row_stride, out.rows, out.columns, target, out.row_stride)


def _add_scaled(totals: list[Variable], mask: Value, factors: Value, panel: Value) -> None:
    """totals += factors[k] * panel[k], for each bit k of the mask."""
    left = Variable(mask)
    with repeat_while(lambda: left.value.equals(0).equals(0)):
        k = call(INT, "llvm.cttz.i64", left.value, Value("i1", "true"))
        left.value &= left.value - 1
        factor = factors.at(k).read().spread()
        for total, own in zip(totals, _load(panel.at(k * _PANEL)), strict=True):
            total.value = intrinsic("fma", factor, own, total.value)


def _nonzero(start: Value, count: Value) -> Value:
    """A bit for each of the first 64 of `count` numbers, which is set unless it is zero."""
    mask = integer(-1)
    for at in range(0, _BITS, LANES):
        bits = start.at(at).load(count - at).equals(0.0).converted("bitcast", f"i{LANES}")
        mask -= bits.converted("zext", INT) * (1 << at)
    return mask


def _mask_of(masks: Value, row: Value, at: Value) -> Value:
    return masks.at((row * _MASKS + at // _BITS) * 2)


def _copy_transposed(
    source: Value, stride: Value, rows: Value, columns: Value, target: Value, pitch: Value | int
) -> None:
    """Copy a block whose columns lie `stride` apart to one whose rows lie `pitch` apart.

    It writes whole squares of LANES by LANES numbers, so `target` needs room for those.
    """
    for column in loop(columns, LANES):
        for row in loop(rows, LANES):
            own = (at_most(column + lane, columns - 1) for lane in range(LANES))
            vectors = [source.at(each * stride + row).load(rows - row) for each in own]
            for lane, vector in enumerate(transpose(vectors)):
                target.at((row + lane) * pitch + column).store(vector)


def _load(start: Value) -> list[Value]:
    return [start.at(at).load() for at in range(0, _PANEL, LANES)]


def _store(start: Value, vectors: list[Value]) -> None:
    for place, vector in enumerate(vectors):
        start.at(place * LANES).store(vector)

"""The least of some entries of a matrix product, without writing that product to memory.

Distances between points are products with a short inner axis, so storing them costs more than
computing them.
"""

import math

from torch import Tensor

from cl_orl.kernels.language import LANES, Variable, at_most, constant, intrinsic, loop
from cl_orl.kernels.launch import Array, Kernel, Share

TILE_ROWS, PANEL = 6, 32


def least_product(left: Tensor, right: Tensor, panels: int) -> Tensor:
    """The least entries over the members of `left`, and over each run of so many panels.

    That is `(left @ right).unflatten(2, (-1, panels, PANEL)).amin((0, 3)).flatten(1)`, for finite
    [members, rows, inner] and [inner, columns], whose columns are consecutive in memory.
    """
    out = left.new_empty(left.shape[1], right.shape[1] // (panels * PANEL) * PANEL)
    _least_product.bind([left, right, out], [panels])()
    return out


@Kernel
def _least_product(share: Share, left: Array, right: Array, out: Array, panels: float) -> None:
    vectors, run = (0, LANES), int(panels) * PANEL
    start, stop = share.of(out.columns // (2 * LANES))
    for column in loop(stop * (2 * LANES), 2 * LANES, start * (2 * LANES)):
        first = right.start.at(column // PANEL * run + column % PANEL)
        for top in loop(out.rows, TILE_ROWS):
            # Past the last row, a tile computes and stores that row again.
            rows = [at_most(top + row, out.rows - 1) for row in range(TILE_ROWS)]
            least = {(row, v): Variable(constant(math.inf)) for row in rows for v in vectors}
            for member in loop(left.members):
                starts = {row: left.row(member, row) for row in rows}
                for panel in loop(run, PANEL):
                    sums = {place: Variable(constant(0.0)) for place in least}
                    for inner in loop(left.columns):
                        source = first.at(inner * right.row_stride + panel)
                        loaded = {v: source.at(v).load() for v in vectors}
                        offset = inner * left.column_stride
                        factors = {row: starts[row].at(offset).read().spread() for row in rows}
                        for (row, v), own in sums.items():
                            own.value = intrinsic("fma", factors[row], loaded[v], own.value)
                    for place, own in least.items():
                        own.value = at_most(own.value, sums[place].value)
            for (row, v), own in least.items():
                out.start.at(row * out.row_stride + column + v).store(own.value)

"""Recognising a task's rows among the numbers that a strategy holds, whatever their container.

A row is known by a few neighbouring numbers: of its state or its action, or of one column over
time. The search compares hashes of every such window, in the precision in which it is held.
Rows that were rescaled or encoded are not found, though their bytes count like any others.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from cl_orl.core.batch import Batch

_WINDOW = 6
_SAMPLE = 1000
_AT_ONCE = 2**16
_MOST_TABLE_BITS = 26
_MULTIPLIER = 0x2545F4914F6CDD1D
_HALF_PRECISION = (torch.float16, torch.bfloat16)


def rows_held(data: Batch, tensors: Iterable[Tensor]) -> int:
    """The fewest transitions of `data` that would explain what these tensors contain."""
    by_precision = defaultdict[torch.dtype, list[Tensor]](list)
    for tensor in tensors:
        if tensor.is_floating_point():
            precision = tensor.dtype if tensor.dtype in _HALF_PRECISION else torch.float32
            by_precision[precision].append(tensor.detach().flatten().to("cpu", precision))
    states = actions = 0
    for parts in by_precision.values():
        held = torch.cat(parts)
        states = max(states, _rows_found(data.observations, held))
        actions = max(actions, _rows_found(data.actions, held))
    # A transition has two states.
    return max(math.ceil(states / 2), actions)


def _rows_found(column: Tensor, held: Tensor) -> int:
    """How many different rows of this [rows, size] column are in the flat tensor `held`."""
    wanted = defaultdict[int, list[Tensor]](list)
    for windows in _windows(column, held.dtype):
        # Weights and masks match by chance, but then they match reversed windows as well.
        wanted[windows.shape[1]].append(torch.stack([_hashes(windows), _hashes(windows.flip(1))]))
    sample = column[:_SAMPLE]
    counts, is_coarse = [0], len(sample.unique()) < sample.numel() / 2
    for width, pairs in wanted.items():
        if width <= len(held):
            likely = _likely(held.unfold(0, width, 1), torch.cat(pairs, 1).flatten())
            for pair in pairs:
                found, by_chance = (_matches(hashes, likely) for hashes in pair)
                doubtful = 4 + 3 * by_chance
                exact = not by_chance and not is_coarse and found > doubtful
                counts.append(found if exact else found - doubtful)
    return max(counts)


def _windows(column: Tensor, precision: torch.dtype) -> Iterator[Tensor]:
    """Windows around the most varied entry: within each row, and over successive rows."""
    rows, size = column.shape
    sample = column[:: math.ceil(rows / _SAMPLE)].cpu()
    varied = max(range(size), key=lambda entry: len(sample[:, entry].unique()))
    if size > 1:
        first = max(0, min(varied, size - _WINDOW))
        yield column[:, first : first + _WINDOW].to("cpu", precision)
    if rows >= _WINDOW:
        yield column[:, varied].to("cpu", precision).unfold(0, _WINDOW, 1)


def _hashes(windows: Tensor) -> Tensor:
    """One 64-bit number for each row of `windows`."""
    bits = windows.view(torch.int16 if windows.dtype in _HALF_PRECISION else torch.int32)
    hashes = torch.zeros(len(bits), dtype=torch.int64)
    for entry in bits.unbind(1):
        hashes.add_(entry).mul_(_MULTIPLIER)
    return hashes


def _likely(windows: Tensor, wanted: Tensor) -> Tensor:
    """The sorted hashes of those windows that may be wanted. It spares sorting every weight."""
    bits = min(len(wanted).bit_length() + 5, _MOST_TABLE_BITS)
    table = torch.zeros(2**bits, dtype=torch.bool)

    def slots(hashes: Tensor) -> Tensor:
        return (hashes >> (64 - bits)).add_(2 ** (bits - 1))

    table[slots(wanted)] = True
    pieces = map(_hashes, windows.split(_AT_ONCE))
    likely: Tensor = torch.cat([x[table.index_select(0, slots(x))] for x in pieces]).unique()
    return likely


def _matches(wanted: Tensor, likely: Tensor) -> int:
    """How many different values of `wanted` are in the sorted tensor `likely`."""
    if len(likely) == 0:
        return 0
    nearest = likely[torch.searchsorted(likely, wanted).clamp_max_(len(likely) - 1)]
    return len(wanted[nearest == wanted].unique())

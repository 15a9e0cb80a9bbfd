"""Recognising a task's rows among the numbers that a strategy holds, whatever their container.

A row is known by a few neighbouring numbers: of its state or its action, or of one column over
time. The search compares hashes of every such window, in the precision in which it is held.
Rows that were rescaled or encoded are not found, though their bytes count like any others.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from cl_orl.core.batch import Batch

_WINDOW = 6
_MARGIN, _COARSE_MARGIN = 4, 16
"""So many matches prove nothing. Data is coarse if its values repeat, as on a grid."""
_SAMPLE = 1000
_AT_ONCE = 2**16
_MOST_TABLE_BITS = 26
_MULTIPLIER = 0x2545F4914F6CDD1D
_HALF_PRECISION = (torch.float16, torch.bfloat16)


class LooseRows:
    """A search for the transitions that are held other than as the rows of a `Batch`.

    Args:
        tensors: Every number that is held, those of the batches included.
        batches: The batches that are held. What their own rows explain is not counted.
    """

    def __init__(self, tensors: Iterable[Tensor], batches: Sequence[Batch]) -> None:
        by_precision = defaultdict[torch.dtype, list[Tensor]](list)
        for tensor in tensors:
            if tensor.is_floating_point():
                precision = tensor.dtype if tensor.dtype in _HALF_PRECISION else torch.float32
                by_precision[precision].append(tensor)
        explained = [table for batch in batches for table in _tables(batch)]
        self._searches: list[tuple[_ColumnSearch, _ColumnSearch]] = []
        for precision, parts in by_precision.items():
            both = _flat(parts, precision), _flat(explained, precision)
            self._searches.append((_ColumnSearch(*both), _ColumnSearch(*both)))

    def look_for(self, data: Batch) -> None:
        """Search for this task's rows too. A row that several tasks have counts once."""
        for states, actions in self._searches:
            states.look_for(data.observations)
            actions.look_for(data.actions)

    @property
    def count(self) -> int:
        """The fewest transitions that would explain what has been found. Each has two states."""
        counts = (max(math.ceil(s.count / 2), a.count) for s, a in self._searches)
        return max(counts, default=0)


def _tables(batch: Batch) -> Iterator[Tensor]:
    """The numbers that a batch's rows account for, in the layouts in which they are searched."""
    # A saturated actor's labels are whole numbers, which can equal bang-bang actions by chance.
    whole = [
        label.float().round() for label in batch.labels.values() if label.shape[:1] == (len(batch),)
    ]
    for table in (*batch.columns.values(), *whole):
        yield table
        if table.ndim > 1:
            yield table.mT


def _flat(tensors: Iterable[Tensor], precision: torch.dtype) -> Tensor:
    parts = [tensor.detach().flatten().to("cpu", precision) for tensor in tensors]
    return torch.cat([torch.empty(0, dtype=precision), *parts])


class _ColumnSearch:
    """Finds the states, or the actions, that are in the flat tensor `held` but not `explained`."""

    def __init__(self, held: Tensor, explained: Tensor) -> None:
        self._held, self._explained = held, explained
        self._entry: int | None = None
        self._is_coarse = False
        self._found = defaultdict[str, set[int]](set)
        self._by_chance = defaultdict[str, set[int]](set)

    def look_for(self, column: Tensor) -> None:
        """Search for the rows of this [rows, size] column."""
        if self._entry is None:
            self._entry = _most_varied(column)
        sample = column[:_SAMPLE]
        self._is_coarse |= len(sample.unique()) < sample.numel() / 2
        wanted = defaultdict[int, dict[str, Tensor]](dict)
        for kind, windows in _windows(column, self._entry, self._held.dtype):
            # Weights and masks match by chance, but then they match reversed windows as well.
            pair = torch.stack([_hashes(windows), _hashes(windows.flip(1))])
            wanted[windows.shape[1]][kind] = pair
        for width, pairs in wanted.items():
            if width > len(self._held):
                continue
            hashes = torch.cat(list(pairs.values()), 1).flatten()
            likely = _likely(self._held.unfold(0, width, 1), hashes)
            for kind, (forwards, backwards) in pairs.items():
                found = _matches(forwards, likely)
                if len(found) and width <= len(self._explained):
                    known = _likely(self._explained.unfold(0, width, 1), found)
                    found = found[~torch.isin(found, known)]
                self._found[kind].update(found.tolist())
                self._by_chance[kind].update(_matches(backwards, likely).tolist())

    @property
    def count(self) -> int:
        """How many different rows have been found, less those that chance could explain."""
        counts = [0]
        for kind, hashes in self._found.items():
            found, by_chance = len(hashes), len(self._by_chance[kind])
            doubtful = (_COARSE_MARGIN if self._is_coarse else _MARGIN) + 3 * by_chance
            exact = not by_chance and not self._is_coarse and found > doubtful
            counts.append(found if exact else found - doubtful)
        return max(counts)


def _most_varied(column: Tensor) -> int:
    """The entry of this [rows, size] column that takes the most values."""
    sample = column[:: math.ceil(len(column) / _SAMPLE)].cpu()
    return max(range(column.shape[1]), key=lambda entry: len(sample[:, entry].unique()))


def _windows(column: Tensor, entry: int, precision: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    """The two kinds of window around this entry, each with its name."""
    rows, size = column.shape
    if size > 1:
        first = max(0, min(entry, size - _WINDOW))
        yield "within a row", column[:, first : first + _WINDOW].to("cpu", precision)
    if rows >= _WINDOW:
        yield "over time", column[:, entry].to("cpu", precision).unfold(0, _WINDOW, 1)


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


def _matches(wanted: Tensor, likely: Tensor) -> Tensor:
    """The values of `wanted` that are in the sorted tensor `likely`."""
    if len(likely) == 0:
        return likely
    nearest = likely[torch.searchsorted(likely, wanted).clamp_max_(len(likely) - 1)]
    return wanted[nearest == wanted]

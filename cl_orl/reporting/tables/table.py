"""A table, both as people read it and as programs do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple

from cl_orl.reporting.statistics import Estimate
from cl_orl.reporting.text import number

Record = dict[str, Any]


@dataclass(frozen=True)
class Column:
    """One column of a table, with its cells as text."""

    heading: str
    cells: list[str]
    is_numeric: bool = False
    best: Sequence[int] = ()
    """The rows to emphasise."""

    @classmethod
    def of_means(
        cls, heading: str, means: Iterable[Estimate], digits: int, best: Sequence[int] = ()
    ) -> "Column":
        cells = [
            number(value, digits) + ("" if isnan(high) else f" ± {number(high - value, digits)}")
            for value, _, high in means
        ]
        return cls(heading, cells, True, best)

    @classmethod
    def of_intervals(cls, heading: str, estimates: Iterable[Estimate], digits: int) -> "Column":
        """A column of estimates with both ends shown, for intervals that are not symmetric."""
        texts = ([number(part, digits) for part in estimate] for estimate in estimates)
        cells = [
            value if low == "n/a" else f"{value} [{low}, {high}]" for value, low, high in texts
        ]
        return cls(heading, cells, True)


@dataclass(frozen=True)
class Table:
    """One table of a report, in a form that every format can write."""

    title: str
    columns: list[Column]
    sources: list[str]
    """Sentences on the data and the software behind the numbers."""
    definitions: list[str]
    """Sentences on what the numbers mean."""
    records: list[Record]
    """The numbers unrounded, with everything that identifies them."""

    @property
    def notes(self) -> list[str]:
        return [*self.sources, *self.definitions]


class Plot(NamedTuple):
    """A picture in a report."""

    caption: str
    png: bytes


@dataclass(frozen=True)
class Document:
    """What a format is given to write."""

    tables: dict[str, list[Table]]
    """By kind, such as `summary`: one for each sequence, or set of sequences."""
    left_out: list[str]
    plots: Sequence[Plot] = ()

    @property
    def in_order(self) -> list[Table]:
        return [table for tables in self.tables.values() for table in tables]


def spread(**estimates: Estimate) -> Record:
    """Each estimate as three fields of a record."""
    return {
        name + suffix: part
        for name, estimate in estimates.items()
        for suffix, part in zip(("", "_low", "_high"), estimate, strict=True)
    }

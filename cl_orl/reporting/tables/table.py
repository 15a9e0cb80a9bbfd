"""A table, both as people read it and as programs do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple

from cl_orl.reporting.statistics import Estimate, Mean, Spread
from cl_orl.reporting.text import number

Record = dict[str, Any]
BOLD = "Bold marks"
"""How the note on emphasis begins."""


@dataclass(frozen=True)
class Column:
    """One column of a table, with its cells as text."""

    name: str
    cells: list[str]
    is_numeric: bool = False
    best: Sequence[int] = ()
    """The rows to emphasise."""
    over: str = ""
    """A heading that it shares with its neighbours, such as their sequence."""

    @property
    def heading(self) -> str:
        """All that heads it, for a format with one line of headings."""
        return f"{self.over}: {self.name}" if self.over else self.name

    @classmethod
    def of_means(
        cls,
        name: str,
        means: Iterable[Mean],
        digits: int,
        spread: Spread = "ci",
        best: Sequence[int] = (),
    ) -> "Column":
        pairs = ((mean.value, mean.margin(spread)) for mean in means)
        cells = [
            number(value, digits) + ("" if isnan(margin) else f" ± {number(margin, digits)}")
            for value, margin in pairs
        ]
        return cls(name, cells, True, best)

    @classmethod
    def of_numbers(cls, name: str, values: Iterable[float], digits: int) -> "Column":
        return cls(name, [number(value, digits) for value in values], True)

    @classmethod
    def of_p_values(cls, name: str, values: Iterable[float]) -> "Column":
        return cls(name, ["<0.001" if p < 0.001 else number(p, 3) for p in values], True)

    @classmethod
    def of_intervals(cls, name: str, estimates: Iterable[Estimate], digits: int) -> "Column":
        """A column of estimates with both ends shown, for intervals that are not symmetric."""
        texts = ([number(part, digits) for part in estimate] for estimate in estimates)
        cells = [
            value if low == "n/a" else f"{value} [{low}, {high}]" for value, low, high in texts
        ]
        return cls(name, cells, True)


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
    caption: Sequence[str] = ()
    """Those of `definitions` that a paper has to print. They follow the title in LaTeX."""
    subject: str = ""
    """The part of the title that names the data and its origin. A user's own title keeps it."""
    label: str = ""
    """For LaTeX's `\\label`, if the user chose one."""

    @property
    def notes(self) -> list[str]:
        return [*self.sources, *self.definitions]


class Plot(NamedTuple):
    """A picture in a report."""

    caption: str
    png: bytes
    sequence: str | None
    """The label of the sequence that it shows, or None if it shows several."""
    inches: tuple[float, float]
    """Its width and height in print."""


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

    @property
    def definitions(self) -> list[str]:
        """Those of all its tables, each once."""
        return list(dict.fromkeys(note for table in self.in_order for note in table.definitions))

    @property
    def sources(self) -> list[str]:
        """Those of all its tables, each once."""
        return list(dict.fromkeys(note for table in self.in_order for note in table.sources))


def fields(**estimates: Estimate | Mean) -> Record:
    """Each estimate as fields of a record: its value, its interval and a mean's other spreads."""
    record: Record = {}
    for name, estimate in estimates.items():
        interval = estimate.interval() if isinstance(estimate, Mean) else estimate
        record |= dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))
        if isinstance(estimate, Mean):
            record |= {f"{name}_se": estimate.error, f"{name}_std": estimate.deviation}
    return record

"""One HTML page that needs no other file. It opens on the main table and figure."""

from base64 import b64encode
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.tables.table import Document, Plot, Table
from cl_orl.reporting.text import printable


class _Part(NamedTuple):
    """A part of the page. All but the first are closed until their titles are clicked."""

    title: str
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()


def page(document: Document) -> str:
    """Write the first table and the first figure, and then all others folded away."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # Not markup.
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    tables, plots = document.in_order, document.plots
    opening, folds = _Part("", tables[:1], plots[:1]), _folds(tables[1:], plots[1:])
    in_view = {note for table in opening.tables for note in table.caption}
    under_tables = {note for table in tables for note in table.caption}
    return environment.get_template("page.html.jinja").render(
        document=document,
        opening=opening,
        folds=folds,
        in_view=in_view,
        definitions=[note for note in document.definitions if note not in under_tables],
        with_notes=_with_notes,
        shared_headings=_shared_headings,
    )


def _folds(tables: Sequence[Table], plots: Sequence[Plot]) -> list[_Part]:
    """One for each sequence. If there is only one sequence, one for each table and the figures."""
    tables_of = sort_into(tables, lambda table: table.records[0].get("sequence"))
    plots_of = sort_into(plots, lambda plot: plot.sequence)
    sequences = list(dict.fromkeys([*tables_of, *plots_of]))
    if len(sequences) < 2:
        folds = [_Part("More figures", plots=plots)] if plots else []
        return folds + [_Part(table.title, [table]) for table in tables]
    return [
        _Part(name or "Across sequences", tables_of.get(name, []), plots_of.get(name, []))
        for name in sorted(sequences, key=lambda name: name is not None)
    ]


def _with_notes(
    tables: Sequence[Table], said: Collection[str]
) -> Iterator[tuple[Table, list[str]]]:
    """Each of one part's tables, with the notes that the reader has not met above it."""
    for table in tables:
        yield table, [note for note in table.caption if note not in said]
        said = {*said, *table.caption}


def _shared_headings(table: Table) -> list[tuple[str, int]]:
    """Each heading that lies over the columns' own, and how many columns it spans."""
    return [(over, len(list(own))) for over, own in groupby(x.over for x in table.columns)]

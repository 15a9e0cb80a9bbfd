"""GitHub's Markdown."""

import re
from collections.abc import Iterable

from cl_orl.reporting.tables.table import Column, Document, Table
from cl_orl.reporting.text import pad, printable

# An underscore inside a word, as in td3_plus_bc, is never markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def markdown(document: Document) -> str:
    sections = list(map(_table, document.in_order))
    sections.append(f"### Notes\n\n{_items([*document.definitions, *document.sources])}")
    if document.left_out:
        sections.append(f"### Left out\n\n{_items(document.left_out)}")
    return "\n\n".join(sections) + "\n"


def grid(columns: Iterable[Column]) -> str:
    """These columns as a table, without a title or notes."""
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*map(_cells, columns), strict=True))


def _table(table: Table) -> str:
    return f"### {_escaped(table.title)}\n\n{grid(table.columns)}"


def _cells(column: Column) -> list[str]:
    if column.is_numeric:
        cells = [f"**{c}**" if row in column.best else c for row, c in enumerate(column.cells)]
        return pad([_escaped(column.heading), "--:", *cells], ">")
    return pad([_escaped(column.heading), ":--", *map(_escaped, column.cells)], "<")


def _items(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(sentence)}" for sentence in sentences)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))

"""Text for a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterable

from cl_orl.reporting.tables.table import BOLD, Column, Document
from cl_orl.reporting.text import blocks, pad, printable

_PROSE_WIDTH = 100


def plain(document: Document) -> str:
    """Write the tables as text, split by columns to fit a terminal, with each note once."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    paragraphs = []
    for table in document.in_order:
        labels, *columns = map(_aligned, table.columns)
        paragraphs += [printable(table.title), *blocks(labels, columns, width)]
    for notes in (
        [note.replace(BOLD, "A star marks") for note in document.definitions],
        document.sources,
        [f"Left out: {problem}" for problem in document.left_out],
    ):
        paragraphs.append(_prose(notes, min(width, _PROSE_WIDTH)))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _aligned(column: Column) -> list[str]:
    """Pad a column so that its numbers, and their intervals, line up on their decimal points."""
    heading, cells = printable(column.heading), list(map(printable, column.cells))
    if not column.is_numeric:
        return pad([heading, *cells], "<")
    parts = [cell.partition(" ") for cell in cells]
    values = [("*" if row in column.best else "") + part[0] for row, part in enumerate(parts)]
    intervals = pad([space + interval for _, space, interval in parts], "<")
    return pad([heading, *map(str.__add__, values, intervals)], ">")


def _prose(notes: Iterable[str], width: int) -> str:
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(printable(note)) for note in notes)

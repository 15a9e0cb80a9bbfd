"""The formats of a report, by the names that `--format` takes."""

from collections.abc import Callable
from typing import NamedTuple

from cl_orl.reporting.formats.latex import latex
from cl_orl.reporting.formats.markdown import markdown
from cl_orl.reporting.formats.page import page
from cl_orl.reporting.formats.plain import plain
from cl_orl.reporting.formats.records import as_csv, as_json
from cl_orl.reporting.tables import TABLES
from cl_orl.reporting.tables.table import Document

_MEANS = tuple(kind for kind in TABLES if kind not in ("runs", "curves"))


class Format(NamedTuple):
    """A kind of file that a report can be written as."""

    write: Callable[[Document], str]
    suffix: str
    tables: tuple[str, ...] = _MEANS
    """What it shows unless one table is asked for."""


FORMATS = {
    "table": Format(plain, ".txt"),
    "markdown": Format(markdown, ".md"),
    "csv": Format(as_csv, ".csv", ("summary",)),
    "latex": Format(latex, ".tex"),
    "json": Format(as_json, ".json", (*_MEANS, "runs")),
    "html": Format(page, ".html"),
}

"""`cl_orl.report`: finished runs as frames, text and plots."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from cl_orl.errors import UsageError, unknown_name
from cl_orl.files import writing
from cl_orl.reporting.discovery import find_runs
from cl_orl.reporting.formats import FORMATS
from cl_orl.reporting.groups import compare
from cl_orl.reporting.result import OWNER, RESULT
from cl_orl.reporting.suites import find_suites
from cl_orl.reporting.tables import TABLES, Study
from cl_orl.reporting.tables.table import Document, Plot, Table
from cl_orl.reporting.text import printable

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
_NOT_TEXT = (".docx", ".jpg", ".pdf", ".png", ".svg", ".xls", ".xlsx")


def report(
    *paths: PathLike,
    table: str | None = None,
    baseline: str | None = None,
    format: str | None = None,
    out: PathLike | None = None,
    plots: PathLike | None = None,
) -> "pd.DataFrame":
    """A frame of the runs in these folders: the summary, unless `table` names another.

    The options are those of `cl-orl report`. `Report` reads the runs once for many tables.
    """
    if format is not None and out is None:
        raise UsageError("format is that of the file `out`. For text, use Report(...).render().")
    found = Report(*paths, baseline=baseline)
    if out is not None:
        found.write(out, format, table=table, plots=plots)
    elif plots is not None:
        found.plot(plots)
    return found.frame(table or "summary")


class Report:
    """The runs in or below some folders. Those that cannot count are logged, and in `left_out`.

    `baseline` is the strategy, learner or label that others are measured against.
    """

    def __init__(self, *paths: PathLike, baseline: str | None = None) -> None:
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError("A report takes one path or several: report(first, second).")
        runs, problems = find_runs([_path(path) for path in paths])
        comparisons = compare(runs)
        suites, unfit = find_suites(comparisons)
        if baseline is not None:
            lineups = [each.lineup for each in comparisons] + [each.lineup for each in suites]
            names = {name for each in lineups for m in each.labels for name in each.names(m)}
            _check("baseline", baseline, names)
        self._study = Study(comparisons, suites, baseline)
        self._files = [run.path for run in runs]
        self.left_out = problems + unfit
        for problem in self.left_out:
            log.warning("Left out: %s", printable(problem))

    def frame(self, table: str = "summary") -> "pd.DataFrame":
        """One kind of table, for all sequences. `attrs["notes"]` has sources and definitions."""
        import pandas as pd  # Text needs none of it, and would wait as long again.

        tables = self._tables(table)
        frame = pd.DataFrame([record for each in tables for record in each.records])
        frame.attrs["notes"] = list(dict.fromkeys(note for each in tables for note in each.notes))
        frame.attrs["left_out"] = self.left_out
        return frame

    def render(
        self, format: str = "table", *, table: str | None = None, plots: PathLike | None = None
    ) -> str:
        """The report as text. `plots` is a folder to draw into; an HTML page then shows them."""
        _check("format", format, FORMATS)
        write, _, kinds = FORMATS[format]
        tables = {kind: self._tables(kind) for kind in (kinds if table is None else [table])}
        if not any(tables.values()):
            raise UsageError(
                f"These runs make no {table} table. Differences need a strategy and its baseline "
                "on one sequence, iqm a strategy on two sequences, and improvement both."
            )
        drawn = {} if plots is None else self.plot(plots)
        shown = [Plot(caption, file.read_bytes()) for file, caption in drawn.items()]
        return write(Document(tables, self.left_out, shown))

    def write(
        self,
        out: PathLike,
        format: str | None = None,
        *,
        table: str | None = None,
        plots: PathLike | None = None,
    ) -> None:
        """`render` into a file, by default in the format that its suffix suggests."""
        file = _path(out)
        with writing(file):
            if file.exists() and (
                file.name in (RESULT, OWNER) or any(map(file.samefile, self._files))
            ):
                raise UsageError(f"{file} belongs to a run. Use another --out.")
            if format is None and file.suffix.lower() in _NOT_TEXT:
                raise UsageError(
                    f"A report is text, and cannot be {file.name}. Use .tex, .html, .md, .csv or "
                    ".json, and --plots for figures."
                )
            by_suffix = {known.suffix: name for name, known in FORMATS.items()}
            format = format or by_suffix.get(file.suffix.lower(), "table")
            text = self.render(format, table=table, plots=plots)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")

    def plot(self, folder: PathLike) -> dict[Path, str]:
        """Draw every plot as PNG and PDF. Returns the PNG files, with their captions."""
        from cl_orl.reporting.plots import save_plots  # Matplotlib is slow to import.

        path = _path(folder)
        with writing(path, "Use another --plots."):
            path.mkdir(parents=True, exist_ok=True)
            return save_plots(self._study.comparisons, path)

    def _tables(self, kind: str) -> list[Table]:
        _check("table", kind, TABLES)
        return [table for table in TABLES[kind](self._study) if table.records]


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's raises on an unknown ~user)


def _check(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown_name(kind, name, known)

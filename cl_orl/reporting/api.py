"""`cl_orl.report`: finished runs as frames, text and plots."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from cl_orl.errors import UsageError, unknown_name
from cl_orl.files import writing
from cl_orl.reporting.comparisons import compare
from cl_orl.reporting.discovery import find_runs
from cl_orl.reporting.formats import FORMATS
from cl_orl.reporting.own_files import check_is_report, replacing
from cl_orl.reporting.result import DIVERGED, OWNER, RESULT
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
        runs, diverged, problems = find_runs([_path(path) for path in paths])
        comparisons = compare(runs, diverged)
        suites, unfit = find_suites(comparisons)
        if baseline is not None:
            lineups = [each.lineup for each in comparisons] + [each.lineup for each in suites]
            names = {name for each in lineups for m in each.labels for name in each.names(m)}
            baseline = _known("baseline", baseline, names)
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
        write, _, kinds = FORMATS[_known("format", format, FORMATS)]
        table = None if table is None else _known("table", table, TABLES)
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
        """`render` into a file, by default in the format that its suffix suggests.

        It replaces an earlier report, and refuses to replace any other file.
        """
        file = _path(out)
        with writing(file):
            is_reserved = file.name in (RESULT, DIVERGED) and file.with_name(OWNER).exists()
            is_read = file.exists() and any(map(file.samefile, self._files))
            if is_reserved or is_read or file.name == OWNER:
                raise UsageError(f"{file} belongs to a run. Use another --out.")
            if format is None and file.suffix.lower() in _NOT_TEXT:
                raise UsageError(
                    f"A report is text, and cannot be {file.name}. Use .tex, .html, .md, .csv or "
                    ".json, and --plots for figures."
                )
            check_is_report(file)
            by_suffix = {known.suffix: name for name, known in FORMATS.items()}
            format = format or by_suffix.get(file.suffix.lower(), "table")
            text = self.render(format, table=table, plots=plots)
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as scratch:
                scratch.write_text(text, encoding="utf-8")

    def plot(self, folder: PathLike) -> dict[Path, str]:
        """Draw every plot as PNG and PDF. Returns the PNG files, with their captions."""
        from cl_orl.reporting.plots import save_plots  # Matplotlib is slow to import.

        path = _path(folder)
        with writing(path, "Use another --plots."):
            path.mkdir(parents=True, exist_ok=True)
            return save_plots(self._study.comparisons, path)

    def _tables(self, kind: str) -> list[Table]:
        tables = TABLES[_known("table", kind, TABLES)](self._study)
        return [table for table in tables if table.records]


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's raises on an unknown ~user)


def _known(kind: str, name: str, known: Collection[str]) -> str:
    """The name as it is spelt among the known ones, which may be in another letter case."""
    alike = [each for each in known if each.casefold() == name.casefold()]
    if name not in alike and len(alike) != 1:
        raise unknown_name(kind, name, known)
    return name if name in alike else alike[0]

"""`cl_orl.report`: finished runs as frames, text and plots."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_orl.errors import UsageError
from cl_orl.files import writing
from cl_orl.reporting.choice import make_study
from cl_orl.reporting.discovery import find_runs
from cl_orl.reporting.formats import FORMATS
from cl_orl.reporting.options import Layout, known_name, read_layout
from cl_orl.reporting.own_files import check_is_report, replacing
from cl_orl.reporting.result import DIVERGED, OWNER, RESULT
from cl_orl.reporting.tables import TABLES, WITH_COLUMNS
from cl_orl.reporting.tables.table import Document, Plot
from cl_orl.reporting.text import printable

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
_NOT_TEXT = (".docx", ".jpg", ".pdf", ".png", ".svg", ".xls", ".xlsx")


def report(
    *paths: PathLike,
    table: str | None = None,
    format: str | None = None,
    out: PathLike | None = None,
    plots: PathLike | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """A frame of the runs in these folders: the summary, unless `table` names another.

    The options are those of `cl-orl report`, and `Report` explains the further ones. It reads the
    runs once for many tables.
    """
    if format is not None and out is None:
        raise UsageError("format is that of the file `out`. For text, use Report(...).render().")
    found = Report(*paths, **options)
    if out is not None:
        found.write(out, format, table=table, plots=plots)
    elif plots is not None:
        found.plot(plots)
    return found.frame(table)


class Report:
    """The runs in or below some folders. Those that cannot count are logged, and in `left_out`.

    A list may also be a text, as on the command line.

    Args:
        paths: Folders to search for runs, or result files.
        layout: A JSON file with any of the options below, which override it.
        baseline: The strategy, learner or label that others are measured against.
        seeds: The seeds that count, such as `range(5)` or `"0-4"`.
        where: The values that settings must have, such as `{"memory": [100, 1000]}`.
        sequences: Which sequences to show, in which order.
        rows: Which strategies, learners or labels to show, in which order.
        columns: Which metrics and costs to show, in which order.
        rename: New names for rows, sequences, tasks and columns, such as `{"orl": "ER"}`.
        spread: What follows the ±: `ci` for half the 95% interval, `se` or `std`.
        digits: The decimals of a score.
        caption: A table's title. The origin of its data is added.
        label: A table's label in LaTeX.
    """

    def __init__(
        self,
        *paths: PathLike,
        layout: PathLike | None = None,
        baseline: str | None = None,
        seeds: int | str | Collection[int] | None = None,
        where: Mapping[str, Any] | Names | None = None,
        sequences: Names | None = None,
        rows: Names | None = None,
        columns: Names | None = None,
        rename: Mapping[str, str] | Names | None = None,
        spread: str | None = None,
        digits: int | None = None,
        caption: str | None = None,
        label: str | None = None,
    ) -> None:
        options = {key: value for key, value in locals().items() if key in Layout.model_fields}
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError("A report takes one path or several: report(first, second).")
        asked = read_layout(None if layout is None else _path(layout), options)
        runs, diverged, problems = find_runs([_path(path) for path in paths])
        self._study, unfit = make_study(runs, diverged, asked)
        self._files = [run.path for run in runs]
        self.left_out = problems + unfit
        for problem in self.left_out:
            log.warning("Left out: %s", printable(problem))

    def frame(self, table: str | None = None) -> "pd.DataFrame":
        """One kind of table for all sequences: by default the layout's first, or the summary.

        `attrs["notes"]` has its sources and definitions.
        """
        import pandas as pd  # Text needs none of it, and would wait as long again.

        tables = self._study.tables(*self._kinds("csv", table))
        frame = pd.DataFrame([record for each in tables for record in each.records])
        frame.attrs["notes"] = list(dict.fromkeys(note for each in tables for note in each.notes))
        frame.attrs["left_out"] = self.left_out
        return frame

    def render(
        self, format: str = "table", *, table: str | None = None, plots: PathLike | None = None
    ) -> str:
        """The report as text. `plots` is a folder to draw into; an HTML page then shows all."""
        format = known_name("format", format, FORMATS)
        tables = {kind: self._study.tables(kind) for kind in self._kinds(format, table)}
        if not any(tables.values()):
            raise UsageError(
                f"These runs make no {' or '.join(tables)} table. Differences need a strategy and "
                "its baseline on one sequence, iqm a strategy on two sequences, improvement both, "
                "and orders the same tasks in two orders."
            )
        shown = [] if plots is None else list(self._save_plots(plots).values())
        if format == "html" and plots is None and table is None:
            from cl_orl.reporting.plots import main_plot  # Matplotlib is slow to import.

            shown = list(filter(None, [main_plot(self._study)]))
        return FORMATS[format].write(Document(tables, self.left_out, shown))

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
        """Draw every plot as PNG, PDF and LaTeX. Returns the PNG files, with their captions."""
        return {file: plot.caption for file, plot in self._save_plots(folder).items()}

    def _save_plots(self, folder: PathLike) -> dict[Path, Plot]:
        from cl_orl.reporting.plots import save_plots  # Matplotlib is slow to import.

        path = _path(folder)
        with writing(path, "Use another --plots."):
            path.mkdir(parents=True, exist_ok=True)
            return save_plots(self._study, path)

    def _kinds(self, format: str, table: str | None) -> list[str]:
        """The tables to show: the one asked for, or else the layout's, or else the format's."""
        layout = self._study.layout
        has_several = len(self._study.comparisons) > 1
        usual = [x for x in FORMATS[format].tables if has_several or x != "benchmarks"]
        kinds = [known_name("table", table, TABLES)] if table else list(layout.tables) or usual
        kinds = kinds[:1] if format == "csv" else kinds
        if len(kinds) > 1 and (layout.caption or layout.label):
            raise UsageError("--caption and --label are for one kind of table. Add --table.")
        if layout.columns and not WITH_COLUMNS.intersection(kinds):
            log.warning("--columns does not apply to the %s table.", " or ".join(kinds))
        return kinds


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's raises on an unknown ~user)

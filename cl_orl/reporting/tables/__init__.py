"""The tables of a report, by the names that `--table` takes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.options import Layout
from cl_orl.reporting.rows import Row
from cl_orl.reporting.suites import Suite
from cl_orl.reporting.tables.across import improvement, iqm
from cl_orl.reporting.tables.benchmarks import benchmarks
from cl_orl.reporting.tables.differences import differences
from cl_orl.reporting.tables.each_run import curves, each_run
from cl_orl.reporting.tables.orders import orders
from cl_orl.reporting.tables.summary import summary
from cl_orl.reporting.tables.table import Table
from cl_orl.reporting.tables.tasks import task_scores


@dataclass(frozen=True)
class Study:
    """All that the tables and the figures are made from."""

    comparisons: list[Comparison]
    suites: list[Suite]
    rows: list[Row]
    """Those of all the comparisons, in the order that every table keeps."""
    layout: Layout
    available: list[Comparison]
    """The comparisons before `rows` and `sequences` chose among them."""

    def tables(self, kind: str) -> list[Table]:
        """The tables of one kind that have rows, under the user's caption and label."""
        layout = self.layout.of_table(kind)
        tables = [table for table in TABLES[kind](self, layout) if table.records]
        if layout.caption:
            words = layout.caption.rstrip(".")
            tables = [replace(table, title=f"{words} ({table.subject})") for table in tables]
        if layout.label and len(tables) == 1:
            return [replace(tables[0], label=layout.label)]
        if layout.label:
            return [replace(x, label=f"{layout.label}-{_sequence_in(x.subject)}") for x in tables]
        return tables


def _sequence_in(subject: str) -> str:
    return re.sub("[^A-Za-z0-9_]+", "-", subject.partition(",")[0]).strip("-")


TABLES: dict[str, Callable[[Study, Layout], Iterable[Table]]] = {
    "benchmarks": lambda study, layout: benchmarks(study.comparisons, study.rows, layout),
    "summary": lambda study, layout: (summary(x, layout) for x in study.comparisons),
    "tasks": lambda study, layout: (task_scores(x, layout) for x in study.comparisons),
    "differences": lambda study, layout: (
        table for each in study.comparisons for table in differences(each, layout)
    ),
    "orders": lambda study, layout: (
        table for each in study.comparisons for table in orders(each, layout)
    ),
    "iqm": lambda study, layout: (iqm(suite, layout) for suite in study.suites),
    "improvement": lambda study, layout: (improvement(suite, layout) for suite in study.suites),
    "runs": lambda study, layout: (each_run(x, layout) for x in study.comparisons),
    "curves": lambda study, layout: (curves(x, layout) for x in study.comparisons),
}
WITH_COLUMNS = {"benchmarks", "summary", "differences", "orders", "runs"}
"""The tables whose columns `--columns` chooses."""

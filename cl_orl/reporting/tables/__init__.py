"""The tables of a report, by the names that `--table` takes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.suites import Suite
from cl_orl.reporting.tables.across import improvement, iqm
from cl_orl.reporting.tables.differences import differences
from cl_orl.reporting.tables.each_run import each_run
from cl_orl.reporting.tables.summary import summary
from cl_orl.reporting.tables.table import Table
from cl_orl.reporting.tables.tasks import task_scores


@dataclass(frozen=True)
class Study:
    """All that the tables are made from."""

    comparisons: list[Comparison]
    suites: list[Suite]
    baseline: str | None


TABLES: dict[str, Callable[[Study], Iterable[Table]]] = {
    "summary": lambda study: map(summary, study.comparisons),
    "tasks": lambda study: map(task_scores, study.comparisons),
    "differences": lambda study: (differences(each, study.baseline) for each in study.comparisons),
    "iqm": lambda study: map(iqm, study.suites),
    "improvement": lambda study: (improvement(suite, study.baseline) for suite in study.suites),
    "runs": lambda study: map(each_run, study.comparisons),
}

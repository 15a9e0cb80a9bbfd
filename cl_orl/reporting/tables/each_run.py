"""The runs behind the means, and each of their evaluations."""

from collections.abc import Iterator
from math import isnan

import numpy as np

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.estimates import Estimates
from cl_orl.reporting.metrics import is_meaningful
from cl_orl.reporting.options import Layout
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Mean
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, definitions, heading, measures_in
from cl_orl.reporting.tables.orders import order_notes
from cl_orl.reporting.tables.table import Column, Record, Table
from cl_orl.reporting.tables.tasks import task_names

_Line = tuple[MethodRuns, ReportedRun]


def each_run(comparison: Comparison, layout: Layout) -> Table:
    lines = [(group, run) for group in comparison.groups for run in group.runs]
    estimates, runs = Estimates(comparison), comparison.runs
    values = {
        name: [
            x for group in comparison.groups for x in estimates.sample(group, name).values.tolist()
        ]
        for name in measures_in(layout, runs[0].measures)
    }
    known = (x for x in values if not np.isnan(values[x]).all() and x != "backward_transfer")
    names = measures_in(
        layout, (x for x in known if any(is_meaningful(x, run.settings) for run in runs))
    )

    def column(name: str) -> Column:
        measure, means = MEASURES[name], list(map(Mean, values[name]))
        digits = measure.decimals(comparison, layout)
        return measure.column(heading(name, layout), means, digits, layout)

    return context.table_on(
        comparison,
        "Runs",
        columns=[
            *_run_columns(lines, comparison, layout),
            *map(column, names),
            Column("Result", [str(run.path) for run in runs]),
        ],
        caption=order_notes(comparison, layout),
        definitions=definitions(names),
        records=[
            _describe(comparison, group, run)
            | {name: own[row] for name, own in values.items()}
            | {"tasks": list(comparison.orders[run.order])}
            | {"scores": run.scores.tolist(), "path": str(run.path)}
            for row, (group, run) in enumerate(lines)
        ],
    )


def curves(comparison: Comparison, layout: Layout) -> Table:
    """Every evaluation of every run. It is printed with a column for each task."""
    pairs = [(group, run) for group in comparison.groups for run in group.runs]
    lines = [(group, run) for group, run in pairs for _ in run.updates]
    scores = np.vstack([comparison.by_task([run], [run.curves])[0] for _, run in pairs])
    digits = MEASURES["performance"].decimals(comparison, layout)
    tasks = zip(task_names(comparison, layout), scores.T.tolist(), strict=True)
    return context.table_on(
        comparison,
        "Every evaluation",
        columns=[
            *_run_columns(lines, comparison, layout),
            Column.of_numbers("Updates", (x for _, run in pairs for x in run.updates.tolist()), 0),
            *(Column.of_numbers(task, own, digits) for task, own in tasks),
        ],
        caption=order_notes(comparison, layout),
        definitions=["Score (higher is better): on each task, after that many updates in all."],
        records=[x for group, run in pairs for x in _evaluations(comparison, group, run)],
    )


def _evaluations(comparison: Comparison, group: MethodRuns, run: ReportedRun) -> Iterator[Record]:
    described, tasks = _describe(comparison, group, run), comparison.orders[run.order]
    for point, place in np.argwhere(~np.isnan(run.curves)).tolist():
        learning = run.learning[point]
        yield described | {
            "updates": int(run.updates[point]),
            "learning": None if isnan(learning) else tasks[int(learning)],
            "task_index": place,
            "task": tasks[place],
            "score": float(run.curves[point, place]),
            "return": float(run.curve_returns[point, place]),
        }


def _run_columns(lines: list[_Line], comparison: Comparison, layout: Layout) -> list[Column]:
    numbers = {order: str(number) for number, order in enumerate(comparison.orders, 1)}
    return [
        context.strategy_column([group for group, _ in lines], comparison, layout),
        *[Column("Order", [numbers[run.order] for _, run in lines])] * (len(numbers) > 1),
        Column("Seed", [str(run.seed) for _, run in lines]),
    ]


def _describe(comparison: Comparison, group: MethodRuns, run: ReportedRun) -> Record:
    order = list(comparison.orders).index(run.order) + 1
    return context.describe(comparison, group) | {"order": order, "seed": run.seed}

"""Scores task by task."""

import numpy as np

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.options import Layout
from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import Measure
from cl_orl.reporting.tables.table import Column, Table, fields
from cl_orl.reporting.text import MANY_TASKS, printable

_FINAL = Measure("Final score", "higher", "on the task, after the last one has been learned")


def task_scores(comparison: Comparison, layout: Layout) -> Table:
    groups, digits = comparison.groups, _FINAL.decimals(comparison, layout)
    stages = {group: _stages(comparison, group) for group in groups}
    means = {
        (group, task): {stage: group.mean(values[:, task]) for stage, values in own.items()}
        for group, own in stages.items()
        for task in range(len(comparison.tasks))
    }

    def column(task: int, name: str) -> Column:
        contenders = {
            row: Sample(group.design, stages[group]["final"][:, task])
            for row, group in enumerate(groups)
            if len(groups) > 1 and group in comparison.contenders
        }
        finals = [means[group, task]["final"] for group in groups]
        return _FINAL.column(name, finals, digits, layout, _FINAL.best(contenders, digits))

    tasks = [column(*task) for task in enumerate(task_names(comparison, layout))]
    designs = [group.design for group in groups]
    labels = [context.strategy_column(groups, comparison, layout), *context.design_columns(designs)]
    return context.table_on(
        comparison,
        "Final scores",
        columns=_transposed(labels, tasks) if len(tasks) > MANY_TASKS else labels + tasks,
        caption=[context.spread_note(designs, layout), *context.bold_note(tasks)],
        definitions=[_FINAL.definition],
        records=[
            context.describe(comparison, group)
            | context.counted(group.design)
            | {"task_index": task, "task": comparison.tasks[task]}
            | fields(**own)
            for (group, task), own in means.items()
        ],
    )


def task_names(comparison: Comparison, layout: Layout) -> list[str]:
    return [printable(layout.rename.get(task, task)) for task in comparison.tasks]


def _transposed(labels: list[Column], tasks: list[Column]) -> list[Column]:
    """The same cells, with a row for each task."""
    return [Column("Task", [task.heading for task in tasks])] + [
        Column(
            ", seeds ".join(label),
            [task.cells[place] for task in tasks],
            is_numeric=True,
            best=[row for row, task in enumerate(tasks) if place in task.best],
        )
        for place, label in enumerate(zip(*(column.cells for column in labels), strict=True))
    ]


def _stages(comparison: Comparison, group: MethodRuns) -> dict[str, Array]:
    """Each is runs x tasks."""
    stages = {
        "untrained": group.scores[:, 0],
        "just_learned": group.just_learned,
        "final": group.scores[:, -1],
        "final_return": np.array([run.returns[-1] for run in group.runs]),
    }
    return {stage: comparison.by_task(group.runs, values) for stage, values in stages.items()}

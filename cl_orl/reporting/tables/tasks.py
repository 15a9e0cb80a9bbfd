"""Scores task by task."""

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.statistics import Estimate, mean
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import Measure
from cl_orl.reporting.tables.table import Column, Table, spread
from cl_orl.reporting.text import MANY_TASKS

_MEANING = "the score on the task after the last one has been learned"


def task_scores(comparison: Comparison) -> Table:
    groups, tasks = comparison.groups, list(enumerate(comparison.tasks))
    scores = {(group, index): _stages(group, index) for group in groups for index, _ in tasks}
    digits, ranked = context.score_digits(comparison), comparison.contenders
    columns = [
        context.strategy_column(groups, comparison, "Strategy"),
        context.seed_column(group.seeds for group in groups),
        *(
            Measure(name, "higher", _MEANING).column(
                [scores[group, index]["final"] for group in groups], digits, ranked
            )
            for index, name in tasks
        ),
    ]
    is_long = len(tasks) > MANY_TASKS
    return Table(
        title=f"Final scores on {comparison.title}",
        columns=_with_a_row_per_task(*columns) if is_long else columns,
        sources=[context.sources(comparison)],
        definitions=[
            context.STUDENT,
            context.BEST.replace("column", "row") if is_long else context.BEST,
            Measure("Final score", "higher", _MEANING).definition,
            *context.marks_explained(comparison),
        ],
        records=[
            context.describe(comparison, group)
            | context.counted(group.seeds)
            | {"task_index": index, "task": comparison.tasks[index]}
            | spread(**stages)
            for (group, index), stages in scores.items()
        ],
    )


def _with_a_row_per_task(strategies: Column, seeds: Column, *tasks: Column) -> list[Column]:
    return [Column("Task", [task.heading for task in tasks])] + [
        Column(
            f"{label}, seeds {seeds.cells[place]}",
            [task.cells[place] for task in tasks],
            is_numeric=True,
            best=[row for row, task in enumerate(tasks) if place in task.best],
        )
        for place, label in enumerate(strategies.cells)
    ]


def _stages(group: MethodRuns, task: int) -> dict[str, Estimate]:
    return {
        "untrained": mean(group.scores[:, 0, task]),
        "just_learned": mean(group.just_learned[:, task]),
        "final": mean(group.scores[:, -1, task]),
        "final_return": mean([run.returns[-1, task] for run in group.runs]),
    }

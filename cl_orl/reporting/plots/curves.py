"""Each task's score throughout the sequence."""

import numpy as np

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import (
    Line,
    Means,
    banded,
    draw_with_bands,
    in_tasks,
    on_shared_points,
)
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import MANY_TASKS


def learning_curves(comparison: Comparison, style: Style) -> Drawing | None:
    """A panel for each task, unless there are too many or they were scored too seldom."""
    if not comparison.is_scored:
        return None
    has_gaps = any(np.isnan(run.scores[1:, 0]).any() for run in comparison.runs)
    if has_gaps or len(comparison.tasks) > MANY_TASKS:
        return _learned_and_final(comparison, style)
    groups, count = comparison.groups, len(comparison.tasks)
    is_pooled = len(comparison.orders) > 1
    places = [f"Task in place {place + 1}" for place in range(count)]
    names = list(map(style.renamed, comparison.tasks))
    figure, panels = layout.small_panels(places if is_pooled else names, most_abreast=5)
    for task, panel in enumerate(panels):
        lines = {group: _curve(group, task) for group in groups}
        panel.axvspan(task, task + 1, color="0.95", linewidth=0, zorder=0)
        draw_with_bands(panel, lines, style)
        layout.time_axis(panel, count)
    score = words.score_name(comparison)
    layout.share_y(panels, is_one_scale=comparison.is_normalised)
    layout.legend(figure, words.entries(groups, style))
    layout.label_axes(figure, words.TIME, words.with_origin(score, comparison))
    return Drawing(
        figure,
        f"Each task's {score} throughout the sequence, {words.on(comparison)}. A task is learned "
        f"in its shaded span. {words.lines(groups, banded(lines), style, by_place=True)}"
        + words.by_place(comparison),
    )


def _learned_and_final(comparison: Comparison, style: Style) -> Drawing:
    """Each task's score when it has just been learned, and at the very end.

    A few tasks are named, and then each is matched with itself across task orders.
    """
    groups, x = comparison.groups, np.arange(1.0, len(comparison.tasks) + 1)
    are_named = len(x) <= MANY_TASKS

    def line(group: MethodRuns, scores: Array) -> Line:
        if are_named:
            return Line(x, Means.of(group, comparison.by_task(group.runs, scores)))
        return Line(x, Means.by_place(group, scores))

    learned = {group: line(group, group.just_learned) for group in groups}
    final = {group: line(group, group.scores[:, -1]) for group in groups}
    figure, panels = layout.panels(["Just learned", "At the end"], 2, layout.PAGE, 1.5)
    for panel, lines in zip(panels, (learned, final), strict=True):
        draw_with_bands(panel, lines, style)
        layout.time_axis(panel, len(x), start=1)
    across = words.PLACE
    if are_named:
        across, names = _axis_of_tasks(list(map(style.renamed, comparison.tasks)))
        layout.name_ticks(figure, x, names)
    score = words.score_name(comparison)
    layout.share_y(panels, is_one_scale=True)
    layout.legend(figure, words.entries(groups, style))
    layout.label_axes(figure, across, words.with_origin(score, comparison))
    spread = words.lines(groups, banded(final), style, by_place=not are_named)
    return Drawing(
        figure,
        f"Each task's {score} when it has just been learned and at the end of the sequence, "
        f"{words.on(comparison)}. {spread}{'' if are_named else words.by_place(comparison)}",
    )


def _axis_of_tasks(names: list[str]) -> tuple[str, list[str]]:
    """The axis's label and its ticks. A family that begins every name moves into the label."""
    family = names[0].partition(":")[0]
    if all(name.startswith(f"{family}:") for name in names):
        return f"Task of {family}", [name.partition(":")[2] for name in names]
    return "Task", names


def _curve(group: MethodRuns, task: int) -> Line:
    x, scores = on_shared_points([_scored(run, task) for run in group.runs])
    return Line(x, Means.by_place(group, scores))


def _scored(run: ReportedRun, task: int) -> tuple[Array, Array]:
    """When a task was scored, and its scores."""
    known = ~np.isnan(run.curves[:, task])
    return in_tasks(run, run.updates[known]), run.curves[known, task]

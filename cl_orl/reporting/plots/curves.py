"""Each task's score throughout the sequence."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import style
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Array, mean
from cl_orl.reporting.text import MANY_TASKS

_MOST_GROUPS_WITH_BANDS = 6


def learning_curves(comparison: Comparison) -> Figure | None:
    if not comparison.is_scored:
        return None
    has_gaps = any(np.isnan(run.scores[1:, 0]).any() for run in comparison.runs)
    if has_gaps or len(comparison.tasks) > MANY_TASKS:
        return _by_task(comparison)
    groups, count = comparison.groups, len(comparison.tasks)
    tasks = [style.wrapped(task, 20) for task in comparison.tasks]
    figure, panels = style.panels([""] * count, 1, max(6, 1.4 * count), max(1.5, 3.6 / count))
    looks, banded = style.looks(comparison), len(groups) <= _MOST_GROUPS_WITH_BANDS
    handles: dict[MethodRuns, Artist] = {}
    for task, panel in enumerate(panels):
        panel.axvspan(task, task + 1, color="0.94")
        for boundary in range(1, count):
            panel.axvline(boundary, color="0.5", linewidth=0.7, linestyle="--")
        for group in groups:
            x, (value, low, high) = _curve(group, task)
            [handles[group]] = panel.plot(x, value, markersize=2.5, linewidth=1, **looks[group])
            if banded:
                panel.fill_between(x, low, high, color=looks[group]["color"], alpha=0.12, lw=0)
        style.keep_in_view(
            panel, np.concatenate([_scored(run, task)[1] for run in comparison.runs])
        )
        panel.set(xlim=(0, count), xticks=[])
        panel.set_ylabel(f"{style.score_name(comparison)} on\n{tasks[task]}")
    figure.align_ylabels()
    panels[-1].set_xticks(np.arange(count) + 0.5, tasks)
    panels[-1].tick_params(axis="x", length=0)
    bands = ", with 95% Student's t intervals" if banded else ""
    panels[-1].set_xlabel(f"task being learned (lines are means over seeds{bands})")
    style.legend(figure, handles)
    return figure


def _by_task(comparison: Comparison) -> Figure:
    """Each task's score when it has just been learned, and at the very end."""
    count, looks = len(comparison.tasks), style.looks(comparison)
    figure, (learned, final) = style.panels(["just learned", "final"], 1, 7.5, 2.2)
    handles: dict[MethodRuns, Artist] = {}
    for group in comparison.groups:
        look: dict[str, Any] = looks[group] | {"markersize": 3, "linewidth": 0.7}
        learned.plot(group.just_learned.mean(0), **look)
        [handles[group]] = final.plot(group.scores[:, -1].mean(0), **look)
    learned.sharey(final)
    for panel in (learned, final):
        panel.set(xlim=(-0.5, count - 0.5), ylabel=style.score_name(comparison))
    final.set_xlabel("task's place in the sequence (points are means over seeds)")
    style.legend(figure, handles)
    return figure


def _curve(group: MethodRuns, task: int) -> tuple[Array, Array]:
    """The mean and its interval, at the points of the seed that scored the task least often."""
    curves = [_scored(run, task) for run in group.runs]
    x = min((x for x, _ in curves), key=len)
    scores = np.array([np.interp(x, *curve) for curve in curves])
    return x, np.array([mean(seeds) for seeds in scores.T]).T


def _scored(run: ReportedRun, task: int) -> tuple[Array, Array]:
    """When a task was scored, and its scores. Time is in tasks, so that all budgets line up."""
    known = ~np.isnan(run.curves[:, task])
    return run.updates[known] / run.updates[-1] * len(run.areas), run.curves[known, task]

"""The average score over the tasks seen so far, as the sequence goes on."""

import numpy as np
from matplotlib.axes import Axes

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import Line, Means, banded, draw_with_bands
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.suites import Suite

_MOST_SEQUENCES = 8
_MEANING = (
    "Average {score} over the tasks learned so far, {where}. "
    "A line ends at its method's performance."
)


def average_score(comparison: Comparison, style: Style) -> Drawing | None:
    """A line for each row. With `eval_tasks=latest`, earlier tasks lack the scores for one."""
    if not (lines := _lines(comparison)):
        return None
    figure, panel = layout.one_panel()
    _draw(panel, comparison, lines, style)
    score = words.score_name(comparison)
    layout.legend(figure, words.entries(lines, style))
    layout.label_axes(figure, words.TIME, words.with_origin(f"average {score}", comparison))
    meaning = _MEANING.format(score=score, where=words.on(comparison))
    spread = words.lines(lines, banded(lines), style, by_place=True)
    return Drawing(figure, f"{meaning} {spread}")


def average_scores(suite: Suite, style: Style) -> Drawing | None:
    """The same with a panel for each sequence, under one legend."""
    lines = {comparison: _lines(comparison) for comparison in suite.comparisons}
    if len(lines) > _MOST_SEQUENCES or not all(lines.values()):
        return None
    figure, panels = layout.small_panels([comparison.label for comparison in lines])
    for panel, (comparison, own) in zip(panels, lines.items(), strict=True):
        _draw(panel, comparison, own, style)
    score = words.score_name(first := suite.comparisons[0])
    layout.legend(figure, words.entries_across(suite, style))
    layout.label_axes(figure, words.TIME, words.with_origin(f"average {score}", first))
    meaning = _MEANING.format(score=score, where=words.across(suite))
    groups = [group for own in lines.values() for group in own]
    means = [each for own in lines.values() for each in banded(own)]
    spread = words.lines(groups, means, style, by_place=True)
    return Drawing(figure, f"{meaning} {spread}")


def _draw(panel: Axes, comparison: Comparison, lines: dict[MethodRuns, Line], style: Style) -> None:
    draw_with_bands(panel, lines, style)
    layout.time_axis(panel, len(comparison.tasks), start=1)


def _lines(comparison: Comparison) -> dict[MethodRuns, Line]:
    """A line for each group, or none at all unless each can have one."""
    x = np.arange(1.0, len(comparison.tasks) + 1)
    lines = {
        g: Line(x, Means.by_place(g, [_averages(run) for run in g.runs])) for g in comparison.groups
    }
    is_whole = all(np.isfinite(line.y.value).all() for line in lines.values())
    return lines if is_whole and len(x) > 1 else {}


def _averages(run: ReportedRun) -> Array:
    """After each task, the mean score on it and the tasks before it."""
    after = run.scores[1:]
    return np.asarray(after.mean(axis=1, where=np.tri(len(after), dtype=bool)))

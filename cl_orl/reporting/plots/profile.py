"""Performance profiles (Agarwal et al., 2021): how the final scores are distributed."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import Line, Means, banded, draw_with_bands
from cl_orl.reporting.plots.style import Look, Style
from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.suites import Suite

_THRESHOLDS = 201
_MEANING = (
    "Performance profiles {where}: the share of tasks whose final {score} exceeds each value."
)


def performance_profile(comparison: Comparison, style: Style) -> Drawing | None:
    """A line for each row. Raw returns have none, since each task has its own scale."""
    if not comparison.is_normalised:
        return None
    groups = comparison.groups
    lines = _profiles([[group] for group in groups])
    meaning = _MEANING.format(where=words.on(comparison), score=words.score_name(comparison))
    return Drawing(
        _figure(comparison, lines, style, words.entries(groups, style)),
        f"{meaning} {words.lines(groups, banded(lines), style)}",
    )


def performance_profile_across(suite: Suite, style: Style) -> Drawing:
    """The same over several sequences, each of which weighs the same."""
    first, lines = suite.comparisons[0], _profiles(list(suite.groups.values()))
    meaning = _MEANING.format(where=words.across(suite), score=words.score_name(first))
    groups = [group for row in suite.groups.values() for group in row]
    return Drawing(
        _figure(first, lines, style, words.entries_across(suite, style)),
        f"{meaning} Every sequence weighs the same. " + words.lines(groups, banded(lines), style),
    )


def _figure(
    comparison: Comparison,
    lines: dict[MethodRuns, Line],
    style: Style,
    entries: list[tuple[str, Look]],
) -> Figure:
    figure, panel = layout.one_panel()
    draw_with_bands(panel, lines, style)
    panel.set(ylim=(-0.02, 1.02), xmargin=0)
    threshold = words.with_origin(f"final {words.score_name(comparison)} τ", comparison)
    layout.legend(figure, entries)
    layout.label_axes(figure, threshold, "Share of tasks above τ")
    return figure


def _profiles(rows: Sequence[Sequence[MethodRuns]]) -> dict[MethodRuns, Line]:
    """Each row has a group on each sequence, and its line is filed under the first of them."""
    finals = np.concatenate([group.scores[:, -1].ravel() for row in rows for group in row])
    margin = 0.02 * np.ptp(finals) or 1.0
    x = np.linspace(finals.min() - margin, finals.max() + margin, _THRESHOLDS)
    return {row[0]: Line(x, Means(*(_shares(group, x) for group in row))) for row in rows}


def _shares(group: MethodRuns, thresholds: Array) -> Sample:
    """For each run and threshold, the share of the tasks that end above it."""
    return Sample(group.design, (group.scores[:, -1, :, None] > thresholds).mean(axis=1))

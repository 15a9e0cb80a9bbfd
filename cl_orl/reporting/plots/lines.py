"""Means over runs, and how they are drawn with their intervals."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from cl_orl.reporting.comparisons import MethodRuns
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.pooling import Sample, Trial, design_of
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Array, Mean, Spread

BAR: dict[str, Any] = {"linewidth": 0.7, "alpha": 0.55, "zorder": 1}
"""How a point's interval is drawn."""
_MOST_BANDS = 6
_MOST_MARKERS, _MOST_MARKERS_ON_A_LINE = 72, 12
_MARKER_SPACING = 0.25
"""Along a line with more points than may all be marked, as a share of the panel's diagonal."""


class Means:
    """Means over runs at some points, pooled over task orders and seeds as the tables' are.

    Each sample has a row for each of one sequence's runs. Several sequences weigh the same.
    """

    def __init__(self, *samples: Sample) -> None:
        self._samples = [Sample(design, x.reshape(len(x), -1)) for design, x in samples]
        self.value: Array = np.mean([design.weights @ x for design, x in self._samples], axis=0)
        self.of_runs: Array = np.concatenate([x for _, x in self._samples])

    @classmethod
    def of(cls, group: MethodRuns, values: ArrayLike) -> "Means":
        """`values` has a number or a row for each of the group's runs."""
        return cls(Sample(group.design, np.asarray(values, dtype=float)))

    @classmethod
    def by_place(cls, group: MethodRuns, values: ArrayLike) -> "Means":
        """The same for points of the sequence, with a spread that is over seeds alone.

        Each order has another task at such a point. A spread over orders would show how those
        tasks differ, and hide how the methods do. So each seed that ran in all orders gives its
        mean over them.
        """
        means = cls.of(group, values)
        by_seed = sort_into(range(len(group.runs)), lambda run: group.runs[run].seed)
        whole = {seed: own for seed, own in by_seed.items() if len(own) == len(group.design.orders)}
        design = design_of(tuple(Trial((), seed) for seed in whole))
        means._samples = [
            Sample(design, np.array([means.of_runs[x].mean(0) for x in whole.values()]))
        ]
        return means

    def has_spread(self, spread: Spread) -> bool:
        """Whether to draw it. The 95% interval of two seeds is over twelve times their range."""
        return all(len(design.seeds) >= (3 if spread == "ci" else 2) for design, _ in self._samples)

    def interval(self, spread: Spread) -> tuple[Array, Array]:
        """The lower and upper ends. They are NaN where the seeds are too few."""
        if not self.has_spread(spread):
            return self.value * np.nan, self.value * np.nan
        margins = np.array([total.margin(spread) for total in self._totals]) / len(self._samples)
        return self.value - margins, self.value + margins

    @cached_property
    def _totals(self) -> list[Mean]:
        """At each point, the sum of the sequences' means, with Welch's standard error."""
        by_sequence = (map(design.mean, values.T) for design, values in self._samples)
        return [reduce(_plus, means) for means in zip(*by_sequence, strict=True)]


def _plus(first: Mean, second: Mean) -> Mean:
    return first.less(second._replace(value=-second.value))


class Line(NamedTuple):
    """One row's means along the x axis."""

    x: Array
    y: Means


def in_tasks(run: ReportedRun, updates: Array) -> Array:
    """Counts of updates as counts of tasks, so that runs of any budget line up."""
    return np.asarray(updates * len(run.tasks) / run.updates[-1])


def on_shared_points(curves: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The x of the curve with the fewest points, and every curve's y there."""
    x = min((x for x, _ in curves), key=len)
    return x, np.array([np.interp(x, *curve) for curve in curves])


def banded(lines: Mapping[MethodRuns, Line]) -> list[Means]:
    """The means of a panel's lines, or none if so many bands would hide each other."""
    return [y for _, y in lines.values()] if len(lines) <= _MOST_BANDS else []


def draw_lines(panel: Axes, lines: Mapping[MethodRuns, Line], style: Style, **options: Any) -> None:
    """Draw each line with a few markers. `options` are those of Matplotlib's `plot`."""
    for place, (group, (x, y)) in enumerate(lines.items()):
        # Each line has its markers in other places, so that they do not cover one another.
        staggered = (_MARKER_SPACING * (place + 0.5) / len(lines), _MARKER_SPACING)
        is_dense = len(x) > min(_MOST_MARKERS_ON_A_LINE, _MOST_MARKERS / len(lines))
        look = style.look(group).line | options
        panel.plot(x, y.value, label=group.label, markevery=staggered if is_dense else None, **look)
    panel.grid(axis="y")


def draw_with_bands(panel: Axes, lines: Mapping[MethodRuns, Line], style: Style) -> None:
    """Draw the lines, and their bands faintly behind all of them."""
    draw_lines(panel, lines, style)
    if means := banded(lines):
        opacity = 0.19 - 0.015 * len(lines)
        for group, (x, y) in lines.items():
            (low, high), colour = y.interval(style.spread), style.look(group).colour
            panel.fill_between(x, low, high, color=colour, alpha=opacity, linewidth=0, zorder=1)
        panel.set_ylim(limits(means, style))


def limits(drawn: Sequence[Means], style: Style) -> tuple[float, float]:
    """An axis's range. It holds every mean, and cuts off the intervals that would flatten them.

    An interval is cut a little beyond the range of the runs themselves.
    """
    runs = np.concatenate([each.of_runs.ravel() for each in drawn])
    ends = np.concatenate([np.ravel([x.value, *x.interval(style.spread)]) for x in drawn])
    least, most = np.nanmin(runs), np.nanmax(runs)
    reach = 0.2 * (most - least)
    low, high = max(np.nanmin(ends), least - reach), min(np.nanmax(ends), most + reach)
    margin = 0.05 * (high - low) or 1.0
    return float(low - margin), float(high + margin)

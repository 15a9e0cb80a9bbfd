"""The losses and diagnostics that runs logged while they trained."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import Line, Means, draw_lines, in_tasks, on_shared_points
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.pooling import Sample, Trial, design_of
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Array

log = logging.getLogger(__name__)

_FOLDER = Path("training_logs", "csv")
_EVALUATION = re.compile(r"task_\d+_(return|score)")
_MOST_PANELS = 16
_LOGARITHMIC_FROM = 100
"""The ratio of a panel's largest value to its smallest."""

Curve = tuple[Array, Array]


def training_logs(comparison: Comparison, style: Style) -> Drawing | None:
    """A panel for each logged name, the losses first, with a line for each row that logged it."""
    curves: dict[str, dict[MethodRuns, dict[Trial, Curve]]]
    curves = defaultdict(lambda: defaultdict(dict))
    for group in comparison.groups:
        for run in group.runs:
            for name, curve in _logged(run):
                curves[name][group][run.trial] = curve
    if not curves:
        return None
    names = sorted(curves, key=lambda name: (not name.endswith("_loss"), name))[:_MOST_PANELS]
    figure, panels = layout.small_panels(names)
    for panel, name in zip(panels, names, strict=True):
        lines = {group: _mean(own) for group, own in curves[name].items()}
        _choose_scale(panel, np.concatenate([line.y.value for line in lines.values()]))
        draw_lines(panel, lines, style, linewidth=0.7, markersize=2.8)
        layout.time_axis(panel, len(comparison.tasks))
    drawn = [group for group in comparison.groups if any(group in curves[n] for n in names)]
    layout.legend(figure, words.entries(drawn, style))
    layout.label_axes(figure, words.with_origin(words.TIME, comparison), "")
    return Drawing(
        figure,
        f"Losses and diagnostics during training, {words.on(comparison)}. Lines are means over "
        f"the runs that have logs.{words.by_place(comparison)}"
        + words.first_of(len(names), len(curves), "logs"),
    )


def _logged(run: ReportedRun) -> Iterator[tuple[str, Curve]]:
    for file in sorted((run.path.parent / _FOLDER).glob("*.csv")):
        if _EVALUATION.fullmatch(file.stem):
            continue
        try:
            with file.open(encoding="utf-8-sig", newline="") as text:
                _, updates, values = np.array([*filter(None, csv.reader(text))], dtype=float).T
        except (OSError, ValueError, csv.Error):
            log.warning(
                "The plot of training logs leaves out %s, which is not UTF-8 rows of a task, "
                "updates and a value.",
                file,
            )
            continue
        if (known := np.isfinite(values) & np.isfinite(updates)).any():
            yield unquote(file.stem), (in_tasks(run, updates[known]), values[known])


def _mean(curves: dict[Trial, Curve]) -> Line:
    """It is broken between tasks, where the data changes and a loss may pause or jump."""
    x, values = on_shared_points(list(curves.values()))
    starts = np.flatnonzero(np.diff(np.ceil(x))) + 1
    broken = Sample(design_of(tuple(curves)), np.insert(values, starts, np.nan, axis=1))
    return Line(np.insert(x, starts, np.nan), Means(broken))


def _choose_scale(panel: Axes, values: Array) -> None:
    if 0 < _LOGARITHMIC_FROM * np.nanmin(values) < np.nanmax(values):
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(LogLocator(numticks=6))
        panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter("{x:g}")

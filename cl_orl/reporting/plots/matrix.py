"""Each group's mean score on every task, after every task."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.plots import style
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import number

_COLUMNS = 5
_MOST_TICKS = 20
_MOST_TASKS_WITH_NUMBERS = 10


def score_matrix(comparison: Comparison) -> Figure | None:
    if not comparison.is_scored:
        return None
    means = [group.scores.mean(axis=0) for group in comparison.groups]
    shades = Normalize(np.nanmin(means), np.nanmax(means))
    tasks = [style.wrapped(task, 24) for task in comparison.tasks]
    side = min(1.1 + 0.22 * len(tasks), 4.5)
    stride = -(-len(tasks) // _MOST_TICKS)
    titles = [style.wrapped(style.with_seeds(group), int(13 * side)) for group in comparison.groups]
    figure, panels = style.panels(titles, _COLUMNS, side, side, margin=1.8)
    for place, panel in enumerate(panels):
        image = panel.imshow(means[place], norm=shades, aspect="auto")
        panel.set(xticks=[], yticks=[], frame_on=False)
        if place % _COLUMNS == 0:
            stages = ["untrained", *(f"after {task}" for task in tasks)]
            panel.set_yticks(range(0, len(stages), stride), stages[::stride])
        if place >= len(panels) - _COLUMNS:
            panel.set_xticks(range(0, len(tasks), stride), tasks[::stride], rotation=90)
        if len(tasks) <= _MOST_TASKS_WITH_NUMBERS:
            _write_in(panel, means[place], shades)
    figure.colorbar(image, ax=panels, label=f"mean {style.score_name(comparison)}", aspect=40)
    return figure


def _write_in(panel: Axes, scores: Array, shades: Normalize) -> None:
    digits = 0 if np.abs(shades.inverse([0.0, 1.0])).max() >= 10 else 1
    for (row, column), score in np.ma.ndenumerate(np.ma.masked_invalid(scores)):
        colour = "black" if shades(score) > 0.55 else "white"
        text = number(score, digits)
        panel.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)

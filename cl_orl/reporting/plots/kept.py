"""Which of a task's states each selector kept."""

import logging
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import BadZipFile
from zlib import error as BadCompression

import numpy as np

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import MANY_TASKS

log = logging.getLogger(__name__)

_COLUMNS, _MOST_ROWS = 5, 5
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile, BadCompression)


class _Selection(NamedTuple):
    group: MethodRuns
    seed: int
    task: str
    data: Array
    kept: Array


def kept_states(comparison: Comparison, style: Style) -> Drawing | None:
    """A panel for each row and task, with the kept states in the row's colour."""
    found = [each for group in comparison.groups for each in _selections(group, style)]
    if not found:
        return None
    per_group = max(1, len(comparison.tasks) - 1)
    columns = min(
        _COLUMNS // per_group * per_group or _COLUMNS, len(found)
    )  # Whole groups abreast.
    selections = found[: columns * _MOST_ROWS]
    width = layout.COLUMN if columns <= 2 else layout.PAGE
    titles = [f"{each.group.label}, seed {each.seed}\n{each.task}" for each in selections]
    figure, panels = layout.panels(titles, columns, width, min(1.1, 0.8 * width / columns))
    for panel, (group, *_, data, kept) in zip(panels, selections, strict=True):
        for (x, y), colour in ((data.T, "0.82"), (kept.T, style.look(group).colour)):
            panel.scatter(x, y, s=2, color=colour, linewidths=0, rasterized=True)
        panel.set(xticks=[], yticks=[])
    across = words.with_origin("first principal component", comparison)
    layout.label_axes(figure, across, "Second component")
    return Drawing(
        figure,
        f"The states that each strategy kept (dark) among its task's data (light grey), "
        f"{words.on(comparison)}.{words.first_of(len(selections), len(found), 'panels')}",
    )


def _selections(group: MethodRuns, style: Style) -> Iterator[_Selection]:
    """The kept states of the first seed that recorded any. Of many tasks, only the first few."""
    run = next((run for run in group.runs if run.kept.is_dir()), None)
    if run is None:
        return
    tasks = run.tasks
    tasks = tasks[:_COLUMNS] if len(tasks) > MANY_TASKS else tasks
    for index, task in enumerate(tasks):
        if not (file := run.kept / f"{index}.npz").exists():
            continue
        try:
            with np.load(file, allow_pickle=False) as arrays:
                data, kept = (_points(arrays[name]) for name in ("data", "kept"))
        except _DAMAGE:
            log.warning("The plot of kept states leaves out %s, which is damaged.", file)
            continue
        yield _Selection(group, run.seed, style.renamed(task), data, kept)


def _points(array: Array) -> Array:
    """Raises ValueError unless it has two numbers to a row."""
    return array.astype(float).reshape(len(array), 2)

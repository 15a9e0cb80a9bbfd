"""Which of a task's states each selector kept."""

import logging
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import BadZipFile
from zlib import error as BadCompression

import numpy as np
from matplotlib.figure import Figure

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import style
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import MANY_TASKS

log = logging.getLogger(__name__)

_COLUMNS = 5
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile, BadCompression)


class _Selection(NamedTuple):
    title: str
    data: Array
    kept: Array


def kept_states(comparison: Comparison) -> Figure | None:
    selections = [each for group in comparison.groups for each in _selections(group)]
    if not selections:
        return None
    per_group = max(1, len(comparison.tasks) - 1)
    columns = _COLUMNS // per_group * per_group or _COLUMNS  # Whole groups to a row.
    figure, panels = style.panels([each.title for each in selections], columns, 2.4, 2.2)
    for panel, (_, data, kept) in zip(panels, selections, strict=True):
        panel.scatter(data[:, 0], data[:, 1], s=3, color="0.75", linewidths=0, rasterized=True)
        panel.scatter(kept[:, 0], kept[:, 1], s=4, color="tab:red", linewidths=0, rasterized=True)
        panel.set(xticks=[], yticks=[])
    figure.supxlabel(
        "kept states (red) and the task's data (grey),\non its first two principal components",
        fontsize="medium",
    )
    return figure


def _selections(group: MethodRuns) -> Iterator[_Selection]:
    """The kept states of the first seed that recorded any. Of many tasks, only the first few."""
    run = next((run for run in group.runs if run.kept.is_dir()), None)
    if run is None:
        return
    tasks = run.settings["tasks"]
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
        lines = (group.label, f"{task}, seed {run.seed}")
        yield _Selection("\n".join(style.wrapped(line, 34) for line in lines), data, kept)


def _points(array: Array) -> Array:
    """Raises ValueError unless it has two numbers to a row."""
    return array.astype(float).reshape(len(array), 2)

"""Figures of a paper's exact widths: their fonts, panels and legends. Lengths are in inches."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cl_orl.reporting.plots.style import Look
from cl_orl.reporting.text import MANY_TASKS, printable

COLUMN, PAGE = 3.25, 6.75
"""The widths of one column and of both, in a two-column paper."""
SMALLEST_FONT, FONT_SIZE, _LABEL_FONT = 7, 8, 9
"""In points."""
SETTINGS: dict[str, Any] = {
    "text.parse_math": False,  # A $ in a name is a dollar sign.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # Matplotlib ships both. The first is a Times.
    "text.hinting": "no_hinting",  # So that text is as wide in a PNG as in a PDF.
    "font.size": FONT_SIZE,
    "axes.labelsize": _LABEL_FONT,
    "figure.labelsize": _LABEL_FONT,
    "axes.titlesize": FONT_SIZE,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markeredgewidth": 0.7,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.2,
    "legend.labelspacing": 0.2,
    "legend.handlelength": 2.8,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
    "figure.constrained_layout.h_pad": 0.02,
    "figure.constrained_layout.w_pad": 0.02,
    "figure.dpi": 300,
} | {
    f"{axis}tick.major.{name}": points
    for axis in "xy"
    for name, points in {"size": 2.5, "width": 0.6, "pad": 2}.items()
}
FONT = FontProperties(family=SETTINGS["font.family"], size=FONT_SIZE)
_LINE_HEIGHT = 1.2 * FONT_SIZE / 72
_AXIS_LABELS_HEIGHT = 0.35
MARGINS = 0.8
"""The width that axes' labels and a colour bar may take from a row of panels."""


class Drawing(NamedTuple):
    """A figure, and the caption that explains it."""

    figure: Figure
    caption: str


def panels(
    titles: Sequence[str], columns: int, width: float, height: float
) -> tuple[Figure, list[Axes]]:
    """A figure of this width, with a panel of about this height under each title."""
    columns = min(columns, len(titles))
    rows = ceil(len(titles) / columns)
    room = (width - MARGINS) / columns
    titles = ["\n".join(wrapped(line, room) for line in title.split("\n")) for title in titles]
    height += _LINE_HEIGHT * max(len(title.splitlines()) for title in titles)
    figure = Figure(figsize=(width, rows * height + _AXIS_LABELS_HEIGHT), layout="constrained")
    FigureCanvasAgg(figure)  # Its renderer measures text, and is then made only once.
    grid = figure.add_gridspec(rows, columns)
    for place, title in enumerate(titles):
        figure.add_subplot(grid[place]).set_title(title, y=1, linespacing=1.1)
    return figure, figure.axes


def one_panel() -> tuple[Figure, Axes]:
    """A figure of a column's width."""
    figure, [panel] = panels([""], 1, COLUMN, 1.85)
    return figure, panel


def small_panels(titles: Sequence[str], most_abreast: int = 4) -> tuple[Figure, list[Axes]]:
    """Up to two panels side by side in a column, or more in even rows across the page."""
    rows = ceil(len(titles) / most_abreast)
    return panels(titles, ceil(len(titles) / rows), COLUMN if len(titles) <= 2 else PAGE, 1.4)


def label_axes(figure: Figure, across: str, upwards: str) -> None:
    """Label the axes once for all panels. Any legend must be there already."""
    width, height = figure.get_size_inches()
    below = height - sum(box.get_window_extent().height for box in figure.legends) / figure.dpi
    across, upwards = (
        wrapped(text, room * FONT_SIZE / _LABEL_FONT)
        for text, room in ((across, width), (upwards, below))
    )
    if len(figure.axes) == 1:
        figure.axes[0].set(xlabel=across, ylabel=upwards)
    else:
        figure.supxlabel(across)
        figure.supylabel(upwards, y=below / height / 2, multialignment="center")


def share_y(panels: Sequence[Axes], *, is_one_scale: bool) -> None:
    """Give all panels the range that holds each one's, if their numbers compare."""
    ends = np.array([panel.get_ylim() for panel in panels])
    for panel in panels if is_one_scale else []:
        panel.set_ylim(ends.min(), ends.max())
        spec = panel.get_subplotspec()
        panel.tick_params(labelleft=spec is None or spec.is_first_col())


def whole_numbers() -> MaxNLocator:
    """Ticks for an axis that counts tasks."""
    return MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)


def time_axis(panel: Axes, tasks: int, start: int = 0) -> None:
    """Make the x axis count tasks. If they are few, a faint line marks the end of each."""
    margin = 0.03 * (tasks - start)
    panel.set_xlim(start - margin, tasks + margin)
    panel.xaxis.set_major_locator(whole_numbers())
    if tasks <= MANY_TASKS:
        ends, across_the_panel = np.arange(1, tasks + 1), panel.get_xaxis_transform()
        panel.vlines(ends, 0, 1, "0.9", linewidth=0.5, zorder=0.5, transform=across_the_panel)


def name_ticks(figure: Figure, places: ArrayLike, names: Sequence[str]) -> None:
    """Write names under every panel of one row. If they must slant, the figure grows for them."""
    names = [wrapped(name, 1.3) for name in names]
    widest = max(map(text_width, names))
    slant: dict[str, Any] = {}
    if 1.2 * widest * len(names) * len(figure.axes) > figure.get_figwidth() - MARGINS:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        figure.set_figheight(figure.get_figheight() + 0.7 * widest)
    for panel in figure.axes:
        panel.set_xticks(places, names, **slant)


def legend(figure: Figure, entries: Sequence[tuple[str, Look]], *, with_lines: bool = True) -> None:
    """Put a legend above the panels. The figure grows to hold it, and keeps its width."""
    width = figure.get_figwidth() - 0.1
    handle_length = SETTINGS["legend.handlelength"] if with_lines else 1.0
    beside = handle_length + SETTINGS["legend.handletextpad"] + SETTINGS["legend.columnspacing"]
    beside *= FONT_SIZE / 72
    labels = [wrapped(label, width - beside) for label, _ in entries]
    widths = np.array([beside + text_width(label) for label in labels])

    def fits(columns: int) -> bool:
        return bool(sum(column.max() for column in np.array_split(widths, columns)) <= width)

    evenly_filled = (ceil(len(labels) / rows) for rows in range(1, len(labels) + 1))
    box = figure.legend(
        [Line2D([], [], **(look.line if with_lines else look.point)) for _, look in entries],
        labels,
        loc="outside upper center",
        ncols=next(filter(fits, evenly_filled), 1),
        handlelength=handle_length,
    )
    figure.set_figheight(figure.get_figheight() + box.get_window_extent().height / figure.dpi)


@lru_cache(maxsize=4096)
def text_width(text: str) -> float:
    """That of its longest line."""
    measure, font = text_to_path.get_text_width_height_descent, FONT
    return max(float(measure(line, font, False)[0]) for line in text.split("\n")) / 72


def wrapped(text: str, width: float) -> str:
    """The text on as many lines as it needs. A word is broken only if it is wider than a line."""
    lines = [""]
    for word in re.findall(r".+?(?:[ :]+|$)", printable(text)):
        for piece in [word] if text_width(word.rstrip()) <= width else word:
            if lines[-1] and text_width((lines[-1] + piece).rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(map(str.rstrip, lines))

"""What the plots share."""

import textwrap
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.provenance import is_held_out
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import printable, seeds_named

SETTINGS: Any = {
    "text.parse_math": False,  # A $ in a name is a dollar sign.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 150,
    "savefig.bbox": "tight",
}
_LINE_HEIGHT = 0.13
_MARKERS = "osD^vPX"
_DASHES = ("-", "--", ":", "-.")


def panels(
    titles: Sequence[str], columns: int, width: float, height: float, margin: float = 0.7
) -> tuple[Figure, list[Axes]]:
    """A grid with a panel under each title, and a margin for the ticks. Sizes are in inches."""
    columns = min(columns, len(titles))
    rows = ceil(len(titles) / columns)
    height += _LINE_HEIGHT * max(title.count("\n") for title in titles)
    size = (columns * width + margin, rows * height + margin)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[at], title=title) for at, title in enumerate(titles)]


def looks(comparison: Comparison) -> dict[MethodRuns, dict[str, Any]]:
    """Each group's colour, marker and dashes, which do not depend on its rank."""
    by_label = sorted(comparison.groups, key=lambda group: group.label)
    colours = colormaps["tab10"]
    return {
        group: {
            "color": colours(place % colours.N),
            "marker": _MARKERS[place % len(_MARKERS)],
            "linestyle": _DASHES[place // colours.N % len(_DASHES)],
        }
        for place, group in enumerate(by_label)
    }


def keep_in_view(panel: Axes, values: Array) -> None:
    """Cut intervals off where they would flatten these values, as those of two seeds do."""
    (low, high), margin = panel.get_ylim(), np.ptp(values) / 2
    if margin > 0:
        panel.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))


def legend(figure: Figure, handles: dict[MethodRuns, Artist]) -> None:
    """Put the legend beside the figure, so that long labels take no room from it."""
    labels = [wrapped(with_seeds(group), 50) for group in handles]
    figure.legend(handles.values(), labels, loc="upper left", bbox_to_anchor=(1, 0.95))


def with_seeds(group: MethodRuns) -> str:
    lost = f"; {seeds_named(group.diverged_seeds)} diverged" if group.diverged_seeds else ""
    return f"{group.label}, {seeds_named(group.seeds)}{lost}"


def score_name(comparison: Comparison) -> str:
    if is_held_out(comparison.datasets):
        return "action fit"
    return "score" if comparison.is_normalised else "return"


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, break_on_hyphens=False)

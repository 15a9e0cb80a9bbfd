"""Each row's mean score on every task, after every task."""

from functools import cache
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import Means
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import number

_MOST_PANELS = 25
_MOST_COLUMNS = 5


def score_matrix(comparison: Comparison, style: Style) -> Drawing | None:
    """A heat map for each row, on one scale. Cells hold their numbers if those fit."""
    if not comparison.is_scored:
        return None
    groups, count = comparison.groups[:_MOST_PANELS], len(comparison.tasks)
    matrices = [Means.of(group, group.scores).value.reshape(-1, count) for group in groups]
    shades = Normalize(np.nanmin(matrices), np.nanmax(matrices))
    columns = ceil(len(groups) / ceil(len(groups) / _MOST_COLUMNS))
    width = layout.COLUMN if columns <= 2 else layout.PAGE
    side = (width - layout.MARGINS) / columns
    titles = [label for label, _ in words.entries(groups, style)]
    figure, panels = layout.panels(titles, columns, width, np.clip(0.2 * (count + 1), 0.9, side))
    for place, (panel, scores) in enumerate(zip(panels, matrices, strict=True)):
        # A mesh stays sharp in a PDF, where viewers blur a small image.
        mesh = panel.pcolormesh(
            np.arange(count + 1) + 0.5, np.arange(count + 2) - 0.5, scores, norm=shades
        )
        mesh.set_rasterized(count > 10)
        panel.set(ylim=(count + 0.5, -0.5), xticks=[], yticks=[], frame_on=False)
        if place % columns == 0:
            panel.yaxis.set_major_locator(layout.whole_numbers())
        if place >= len(panels) - columns:
            panel.xaxis.set_major_locator(layout.whole_numbers())
        _write_in(panel, scores, shades, (side - 0.06) / count)
    score = words.score_name(comparison)
    layout.label_axes(figure, words.with_origin(words.PLACE, comparison), words.TIME)
    label = score.capitalize()
    bar = figure.colorbar(
        mesh, ax=panels, label=label, pad=0.02, aspect=12 * figure.get_figheight()
    )
    bar.outline.set_visible(False)
    return Drawing(
        figure,
        f"The {score} on every task before training (top row) and after each task, "
        f"{words.on(comparison)}. {words.averaged('Cells', groups)}."
        + " Blank cells were not scored." * bool(np.isnan(matrices).any())
        + words.by_place(comparison)
        + words.first_of(len(groups), len(comparison.groups), "rows"),
    )


def _write_in(panel: Axes, scores: Array, shades: Normalize, cell_width: float) -> None:
    """The numbers are one collection of outlines. Hundreds of texts would be slow to draw."""
    ends = np.asarray(shades.inverse([0.0, 1.0]))
    digits = 0 if np.abs(ends).max() >= 10 else 1
    widest = max(_outline(number(end, digits)).get_extents().width for end in ends)
    if widest > 0.7 * cell_width:
        return
    rows, columns = np.nonzero(np.isfinite(scores))
    numbers = PathCollection(
        [_outline(number(score, digits)) for score in scores[rows, columns]],
        offsets=np.column_stack([columns + 1, rows]),
        offset_transform=panel.transData,
        transform=panel.figure.dpi_scale_trans,
        facecolors=np.where(shades(scores[rows, columns]) > 0.55, "black", "white"),
        linewidths=0,
        snap=False,
    )
    panel.add_collection(numbers, autolim=False)


@cache
def _outline(digits: str) -> Path:
    """A number's glyphs in inches, centred on the origin."""
    text = digits.replace("-", "\N{MINUS SIGN}")
    glyphs = TextPath((0, 0), text, size=layout.SMALLEST_FONT, prop=layout.FONT)
    box = glyphs.get_extents()
    centred = Affine2D().translate(-box.x0 - box.width / 2, -box.y0 - box.height / 2)
    return glyphs.transformed(centred.scale(1 / 72))

"""What each method's performance costs in memory."""

from math import floor, log10

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import BAR, Means, limits
from cl_orl.reporting.plots.style import Style

_MOST_TICKS = 6


def performance_against_memory(comparison: Comparison, style: Style) -> Drawing | None:
    """A line for each method, through the sizes of memory that it ran with."""
    if not comparison.is_scored:
        return None
    figure, panel = layout.one_panel()
    groups = comparison.groups
    sizes = {group: group.sample("memory_bytes").mean.value for group in groups}
    scores = {group: Means(group.sample("performance")) for group in groups}
    entries = []
    for family in sort_into(groups, style.family).values():
        rows, look = sorted(family, key=sizes.__getitem__), style.family_look(family[0])
        x, y = [sizes[row] for row in rows], [scores[row].value.item() for row in rows]
        low, high = np.hstack([scores[row].interval(style.spread) for row in rows])
        label = words.named(style.family_label(rows), rows)
        panel.vlines(x, low, high, color=look.colour, **BAR)
        panel.plot(x, y, label=label, **(look.line if len(rows) > 1 else look.point))
        entries.append((label, look))
    panel.set_ylim(limits(list(scores.values()), style))
    _bytes_axis(panel, list(sizes.values()))
    panel.grid()
    performance = words.with_origin(style.renamed("performance"), comparison)
    has_lines = len(entries) < len(groups)
    layout.legend(figure, entries, with_lines=has_lines)
    layout.label_axes(figure, "Memory carried between tasks", performance)
    return Drawing(
        figure,
        f"Performance, the mean final {words.score_name(comparison)}, against the bytes that a "
        f"strategy carries between tasks, {words.on(comparison)}. "
        + "A line joins one method's sizes of memory. " * has_lines
        + words.points(groups, scores.values(), style),
    )


def _bytes_axis(panel: Axes, sizes: list[float]) -> None:
    """Logarithmic from the power of ten below the smallest memory, with 0 beside it if needed."""
    first = floor(log10(min((size for size in sizes if size >= 1), default=1)))
    last = floor(log10(max(1, *sizes))) + 1
    ticks = 10.0 ** np.arange(first, last + 1, 1 + (last - first) // _MOST_TICKS)
    has_zero = min(sizes) < 1
    panel.set_xscale("symlog", linthresh=ticks[0], linscale=0.2 + 0.12 * (last - first))
    panel.set_xticks([0] * has_zero + list(ticks))
    panel.set_xlim(ticks[0] * (-0.3 if has_zero else 0.8), 1.1 * 10**last)
    panel.xaxis.set_major_formatter(EngFormatter(unit="B"))

"""What each strategy's performance costs in memory."""

from math import floor, log10

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots import style
from cl_orl.reporting.statistics import mean


def performance_against_memory(comparison: Comparison) -> Figure | None:
    if not comparison.is_scored:
        return None
    figure, [panel] = style.panels([""], 1, 5, 3.4)
    sizes = {group: group.measure("memory_bytes").mean() for group in comparison.groups}
    looks = style.looks(comparison)
    handles: dict[MethodRuns, Artist] = {}
    for group, size in sizes.items():
        value, low, high = mean(group.measure("performance"))
        colour, marker = looks[group]["color"], looks[group]["marker"]
        panel.vlines(size, low, high, color=colour, linewidth=1, alpha=0.6)
        [handles[group]] = panel.plot(size, value, color=colour, marker=marker, linestyle="none")
    style.keep_in_view(panel, np.concatenate([group.measure("performance") for group in sizes]))
    # Logarithmic from the power of ten below the smallest memory, with room for 0 beside it.
    smallest = 10 ** floor(log10(min((size for size in sizes.values() if size >= 1), default=1)))
    largest = 10 ** (floor(log10(max(smallest, *sizes.values()))) + 1)
    panel.set_xscale("symlog", linthresh=smallest, linscale=0.5)
    panel.set_xticks([0, *np.geomspace(smallest, largest, round(log10(largest / smallest)) + 1)])
    panel.set_xlim(-0.3 * smallest, 1.3 * largest)
    panel.xaxis.set_major_formatter(EngFormatter(unit="B", usetex=False, useMathText=False))
    panel.set_xlabel("memory that the strategy keeps")
    panel.set_ylabel(f"mean final {style.score_name(comparison)}, with 95% Student's t interval")
    panel.grid(color="0.92")
    panel.set_axisbelow(True)
    style.legend(figure, handles)
    return figure

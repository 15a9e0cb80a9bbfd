"""Figures of the runs under `runs`, drawn but not saved, and what they hold."""

from pathlib import Path

import matplotlib.style
import numpy as np

from cl_orl.reporting import plots
from cl_orl.reporting.choice import make_study
from cl_orl.reporting.discovery import find_runs
from cl_orl.reporting.options import read_layout


def drawing(name, sequence=0, **options):
    """A sequence's figure with its caption. A `sequence` of None is the one across them."""
    study, _ = make_study(*find_runs([Path("runs")])[:2], read_layout(None, options))
    with matplotlib.style.context(["default", plots.SETTINGS]):
        if sequence is None:
            return plots.ACROSS_SEQUENCES[name](study.suites[0], plots.style_of(study))
        return plots.OF_A_SEQUENCE[name](study.comparisons[sequence], plots.style_of(study))


def drawn(name, sequence=0, **options):
    return drawing(name, sequence, **options).figure


def lines(panel):
    """Each line's x and y, by its label."""
    return {line.get_label(): line.get_xydata().T for line in panel.lines}


def bands(panel):
    """Each band's lower and upper edge, in the order of the lines."""
    edges = []
    for band in (each for each in panel.collections if hasattr(each, "t_direction")):
        if paths := band.get_paths():
            x, y = np.concatenate([path.vertices for path in paths]).T
            edges.append(np.array([(y[x == at].min(), y[x == at].max()) for at in np.unique(x)]).T)
    return edges


def legend(figure):
    """Each entry's colour, marker, fill, size and dashes, by its text."""
    [box] = figure.legends
    return {
        text.get_text(): (
            x.get_color(),
            x.get_marker(),
            x.get_mfc(),
            x.get_ms(),
            x._dash_pattern[1],
        )
        for text, x in zip(box.texts, box.legend_handles, strict=True)
    }

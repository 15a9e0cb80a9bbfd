"""Figures of the runs under `runs`, drawn but not saved, and what they hold."""

from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.textpath import TextPath

from cl_orl.reporting import plots
from cl_orl.reporting.choice import make_study
from cl_orl.reporting.discovery import find_runs
from cl_orl.reporting.options import read_layout
from cl_orl.reporting.plots.layout import FONT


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


def numbers(panel):
    """The whole numbers written in a matrix, read back from their outlines, by task and row."""

    def shape(path):
        corners = path.vertices[path.codes != path.CLOSEPOLY]
        return (corners - corners.min(axis=0)) / np.ptp(corners, axis=0)

    def read(path):
        for number in range(100):
            known = shape(TextPath((0, 0), str(number), prop=FONT))
            if known.shape == shape(path).shape and np.allclose(known, shape(path), atol=1e-3):
                return number
        return None

    _, written = panel.collections
    return dict(zip(map(tuple, written.get_offsets()), map(read, written.get_paths()), strict=True))

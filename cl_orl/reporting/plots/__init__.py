"""The figures of a report, by the names that end their files'.

Each is a function of one sequence's runs, or of several sequences', and of the methods' looks.
It returns the figure with its caption, or None if the runs lack what it shows.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.style

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.plots import files
from cl_orl.reporting.plots.average import average_score, average_scores
from cl_orl.reporting.plots.curves import learning_curves
from cl_orl.reporting.plots.kept import kept_states
from cl_orl.reporting.plots.layout import SETTINGS, Drawing
from cl_orl.reporting.plots.logs import training_logs
from cl_orl.reporting.plots.matrix import score_matrix
from cl_orl.reporting.plots.memory import performance_against_memory
from cl_orl.reporting.plots.plasticity import forgetting_against_plasticity
from cl_orl.reporting.plots.profile import performance_profile, performance_profile_across
from cl_orl.reporting.plots.style import Style
from cl_orl.reporting.suites import Suite
from cl_orl.reporting.tables import Study
from cl_orl.reporting.tables.table import Plot

OF_A_SEQUENCE: dict[str, Callable[[Comparison, Style], Drawing | None]] = {
    "average": average_score,
    "curves": learning_curves,
    "plasticity": forgetting_against_plasticity,
    "memory": performance_against_memory,
    "profile": performance_profile,
    "matrix": score_matrix,
    "logs": training_logs,
    "kept": kept_states,
}
"""The most telling first. A page opens on the first that can be drawn."""
ACROSS_SEQUENCES: dict[str, Callable[[Suite, Style], Drawing | None]] = {
    "average": average_scores,
    "profile": performance_profile_across,
}
_FIGURES_FOR_A_PROCESS = 12
"""Fewer would not repay the time that it takes to start."""


class _Planned(NamedTuple):
    """A figure that is yet to be drawn."""

    name: str
    sequence: str | None
    draw: Callable[[], Drawing | None]


def save_plots(study: Study, folder: Path) -> dict[Path, Plot]:
    """Write every figure's files into the folder. Returns the figures by their PNG files."""
    plan = list(_plan(study))
    for planned in plan:
        files.check_replaceable(folder, planned.name)
    plots = zip(plan, _all_made(plan, folder), strict=True)
    return {folder / f"{planned.name}.png": plot for planned, plot in plots if plot}


def main_plot(study: Study) -> Plot | None:
    """The figure that a page opens on. This writes no file."""
    return next(filter(None, map(_made, _plan(study))), None)


def style_of(study: Study) -> Style:
    """Rows keep their looks when `rows` or `sequences` hides others, unless colours run short."""
    style = Style(study.available, study.layout)
    if style.repeats_a_colour(study.comparisons):
        return Style(study.comparisons, study.layout)
    return style


def _plan(study: Study) -> Iterator[_Planned]:
    style = style_of(study)
    stems = _stems([each.spellings[0] for each in study.comparisons] + ["all"] * len(study.suites))
    stems_of_sequences = list(zip(study.comparisons, stems, strict=False))
    for suite, stem in zip(study.suites, stems, strict=True):
        for name, draw_across in ACROSS_SEQUENCES.items():
            yield _Planned(f"{stem}-{name}", None, partial(draw_across, suite, style))
    for comparison, stem in stems_of_sequences:
        for name, draw in OF_A_SEQUENCE.items():
            yield _Planned(f"{stem}-{name}", comparison.label, partial(draw, comparison, style))


def _all_made(plan: Sequence[_Planned], folder: Path) -> list[Plot | None]:
    """Many figures are shared among processes, since Matplotlib uses one core."""
    from joblib.externals import loky  # A page's one figure need not wait for this import.

    make = partial(_made, folder=folder)
    workers = min(loky.cpu_count(), len(plan) // _FIGURES_FOR_A_PROCESS)
    if workers < 2:
        return list(map(make, plan))
    with loky.ProcessPoolExecutor(workers) as pool:
        return list(pool.map(make, plan))


def _made(planned: _Planned, folder: Path | None = None) -> Plot | None:
    """Draw a figure under cl-orl's own Matplotlib settings, whatever the user's are."""
    with matplotlib.style.context(["default", SETTINGS]):
        if (drawing := planned.draw()) is None:
            return None
        png = files.as_png(drawing) if folder is None else files.save(drawing, folder, planned.name)
    width, height = drawing.figure.get_size_inches().tolist()
    return Plot(drawing.caption, png, planned.sequence, (width, height))


def _stems(labels: Sequence[str]) -> Iterator[str]:
    """File names that are safe and distinct, even where case is ignored."""
    seen = []
    for label in labels:
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", label).strip("_")[:100] or "sequence"
        seen.append(stem.lower())
        count = seen.count(stem.lower())
        yield stem if count == 1 else f"{stem}-{count}"

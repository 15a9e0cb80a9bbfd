"""The plots of a report. Each is a function of one sequence's runs, or None if it has no data."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from matplotlib import rc_context

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.own_files import PLOT_CREATOR, check_is_plot, replacing
from cl_orl.reporting.plots import style
from cl_orl.reporting.plots.curves import learning_curves
from cl_orl.reporting.plots.kept import kept_states
from cl_orl.reporting.plots.matrix import score_matrix
from cl_orl.reporting.plots.memory import performance_against_memory

_PLOTS = {
    "matrix": ("Score matrix", score_matrix),
    "curves": ("Learning curves", learning_curves),
    "memory": ("Performance against memory", performance_against_memory),
    "kept": ("Kept states", kept_states),
}
_METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": PLOT_CREATOR},
    ".pdf": {"Creator": PLOT_CREATOR, "CreationDate": None},
}


def save_plots(comparisons: Sequence[Comparison], folder: Path) -> dict[Path, str]:
    """Write each as PNG and PDF. Returns the PNG files, with their captions."""
    captions, stems = {}, list(_stems(comparisons))
    for stem, name, suffix in product(stems, _PLOTS, _METADATA):
        check_is_plot(folder / f"{stem}-{name}{suffix}")
    with rc_context(style.SETTINGS):
        for comparison, stem in zip(comparisons, stems, strict=True):
            for name, (title, draw) in _PLOTS.items():
                if (figure := draw(comparison)) is None:
                    continue
                file = folder / f"{stem}-{name}.png"
                captions[file] = f"{title} on {comparison.title}, {comparison.budget}"
                figure.suptitle(style.wrapped(captions[file], int(12 * figure.get_figwidth())))
                for suffix, metadata in _METADATA.items():
                    with replacing(file.with_suffix(suffix)) as scratch:
                        figure.savefig(scratch, format=suffix[1:], metadata=metadata)
                    figure.set_layout_engine("none")  # Laid out once, for both files.
    return captions


def _stems(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """File names that are safe and distinct, even where case is ignored."""
    seen = []
    for comparison in comparisons:
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", comparison.label).strip("_")[:100] or "sequence"
        seen.append(stem.lower())
        count = seen.count(stem.lower())
        yield stem if count == 1 else f"{stem}-{count}"

"""What tuning has found, as a frame, as text and as the content of `trials.json`."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_orl.reporting.text import pad, printable
from cl_orl.sweeps.tuning.ranges import Interval, as_text
from cl_orl.sweeps.tuning.trials import Search, Trial

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Tuning:
    """The outcome of `cl_orl.tune`. Printing it shows what `cl-orl tune` does."""

    searches: list[Search]
    """Each method's search space and trials."""
    best: dict[str, Any]
    """The sweep of the final runs: `cl_orl.sweep(**tuning.best)` makes them."""
    file: Path | None
    """The same sweep as `best.json`. It is None if no file was written."""

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial: its method, number and score, and each searched setting.

        The score of a trial that diverged is NaN.
        """
        import pandas as pd

        return pd.DataFrame(
            {
                "method": search.method.label,
                "trial": number,
                "score": nan if trial.score is None else trial.score,
                "best": trial is search.best,
                **search.all_values(trial),
            }
            for search in self.searches
            for number, trial in enumerate(search.trials)
        )

    @property
    def failed(self) -> list[str]:
        """The methods whose trials all diverged."""
        return [each.method.label for each in self.searches if each.trials and not each.best]

    def __repr__(self) -> str:
        if not any(search.trials for search in self.searches):
            return spaces_table(self.searches)
        head = ["method", "trials", "diverged", "defaults", "best", "best settings"]
        table = _table([head, *map(_row, self.searches)], "<>>>><")
        notes = [note for search in self.searches for note in _notes(search)]
        notes.append("These scores chose the settings, so they are too high to report.")
        if self.file:
            notes.append(f"Make the final runs with: cl-orl sweep {shlex.quote(str(self.file))}")
        return "\n".join([table, "", *map(printable, notes)])


def spaces_table(searches: list[Search]) -> str:
    """Each searched setting with its default and its range."""
    rows = [["method", "setting", "default", "range"]]
    for search in searches:
        label, defaults = search.method.label, search.method.defaults
        own = [[label, key, as_text(defaults[key]), str(x)] for key, x in search.space.items()]
        rows += own or [[label, "nothing to tune", "", ""]]
    return _table(rows, "<<<<")


def record_of(search: Search) -> dict[str, Any]:
    """One method's entry in `trials.json`."""
    trials = [
        {"settings": search.all_values(trial), "score": trial.score, "runs": trial.runs}
        for trial in search.trials
    ]
    return {
        "method": search.method.label,
        "space": {key: str(values) for key, values in search.space.items()},
        "best": search.trials.index(search.best) if search.best else None,
        "trials": trials,
    }


def _row(search: Search) -> list[str]:
    label, trials, best = search.method.label, search.trials, search.best
    if not trials:
        return [label, "0", "", "", "", "nothing to tune"]
    values = search.all_values(best) if best else {}
    settings = " ".join(f"{key}={as_text(value)}" for key, value in values.items())
    settings += " (the defaults)" if best is trials[0] else ""
    counts = [len(trials), sum(trial.score is None for trial in trials)]
    return [label, *map(str, counts), _score(trials[0]), _score(best), settings]


def _score(trial: Trial | None) -> str:
    return "diverged" if trial is None or trial.score is None else f"{trial.score:.1f}"


def _notes(search: Search) -> Iterator[str]:
    """Signs that the search space was the wrong one."""
    label, best = search.method.label, search.best
    if search.trials and not best:
        yield f"{label}: every trial diverged, so it keeps its defaults."
    has_varied = any(trial.values for trial in search.trials)
    if best and has_varied and all(trial.score == best.score for trial in search.trials):
        yield f"{label}: every trial scored the same. Does it use {' or '.join(search.space)}?"
    for key, value in best.values.items() if best else ():
        if isinstance(span := search.space[key], Interval) and span.is_near_an_end(value):
            yield f"{label}: the best {key} is near an end of {span}. --space can widen that."


def _table(rows: list[list[str]], alignments: str) -> str:
    columns = [
        pad(list(map(printable, cells)), alignment)
        for cells, alignment in zip(zip(*rows, strict=True), alignments, strict=True)
    ]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))

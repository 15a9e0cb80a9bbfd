"""Tuning strategies for a track and making their runs, alike for a baseline and for a user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
from cl_orl.config.names import usual_choice
from cl_orl.config.strategies import ChosenStrategy, choose_strategy
from cl_orl.errors import SweepError
from cl_orl.leaderboards.scores import Score
from cl_orl.leaderboards.tracks import TRACKS, TRIALS
from cl_orl.reporting.result import RESULT
from cl_orl.sweeps.api import carry_out
from cl_orl.sweeps.grid import Grid
from cl_orl.sweeps.tuning.api import tune
from cl_orl.sweeps.tuning.spaces import NothingToTuneError

Work = Mapping[str, Any]
"""The options of a sweep that say where its runs are made, such as `device` and `workers`."""


@dataclass(frozen=True)
class Entry:
    """A strategy, with the choices that a track leaves to it."""

    replay: Any
    select: Any = None
    memory: int | None = None
    """In place of the track's rows, where the budget is in bytes."""
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def strategy(self) -> ChosenStrategy:
        return choose_strategy(
            usual_choice("replay", self.replay), usual_choice("select", self.select)
        )

    def grid(self, track: str, memory: int | None = None) -> dict[str, Any]:
        """Its part of a sweep on this track. `memory` is that of the sequence, if it has one."""
        options, memory = TRACKS[track].options(), self.memory or memory
        rows = {"memory": memory} if memory else TRACKS[track].rows
        return {
            **options,
            **({} if "memory" in self.strategy.unused else rows),
            # Each is in a list, since a sweep would take a stack or a list for several values.
            "replay": [self.replay],
            "select": [self.select],
            "set": options["set"] | {key: [value] for key, value in self.settings.items()},
        }


def tuned(track: str, entries: Sequence[Entry], out: Path, work: Work) -> list[Entry]:
    """These entries, each with the settings of its best trial on the track's tuning sequences."""
    search = {"trials": TRIALS, "tuning_seeds": 1, "sampler": "sobol", "search": "strategy"}
    grids = [entry.grid(track) for entry in entries]
    try:
        tuning = tune(list(TRACKS[track].tuning), grids=grids, out=out, **{**search, **work})
    except NothingToTuneError:
        return list(entries)
    found = [x.all_values(x.best) if x.best else {} for x in tuning.searches]
    return [
        replace(entry, settings={**entry.settings, **values})
        for entry, values in zip(entries, found, strict=True)
    ]


def scored(
    track: str, entries: Sequence[Entry], cells: Sequence[tuple[str, int]], out: Path, work: Work
) -> list[Score]:
    """Make each entry's run on each of these sequences and seeds, unless `out` has it."""
    runs = [(entry, sequence, seed) for sequence, seed in cells for entry in entries]
    grids = [
        entry.grid(track, event.memory)
        | {"dataset": [event.dataset], "tasks": event.tasks, "seeds": [seed]}
        for entry, sequence, seed in runs
        for event in [TRACKS[track].events[sequence]]
    ]
    options = {"grids": grids, "file": None, "out": out, "reference": False, "dry_run": False}
    outcome = carry_out({**dict.fromkeys(Grid.model_fields), **options, **work})
    if outcome.failures:
        raise SweepError(
            f"A run failed, so it has no place: {next(iter(outcome.failures.values()))}"
        )
    return [
        Score.of(folder.path / RESULT, track, sequence, entry.settings)
        for (entry, sequence, _), folder in zip(runs, outcome.planned.folders, strict=True)
    ]

"""The ranking of strategies on one track, with paired intervals."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cl_orl.leaderboards.scores import Score
from cl_orl.leaderboards.tracks import LEARNER, REFERENCES, REPLAY_BATCH, SUITE, TRACKS
from cl_orl.reporting.formats.plain import plain
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.statistics import SIGNIFICANCE, Mean
from cl_orl.reporting.tables.table import Column, Document, Table, fields

if TYPE_CHECKING:
    import pandas as pd


class Standings:
    """A track's table, as `cl_orl.leaderboard` returns it. Printing it shows the table.

    Methods are compared on the sequences and seeds that all of them have.

    Args:
        track: The track's name.
        scores: Those of every method's runs on it.
        entry: The method whose place is asked for, if any.
    """

    def __init__(self, track: str, scores: Sequence[Score], entry: str | None = None) -> None:
        self.track, self.entry = track, entry
        by_method = sort_into(scores, lambda score: score.method)
        self._runs = {
            method: {(score.sequence, score.seed): score for score in own}
            for method, own in by_method.items()
        }
        shared = sorted(set.intersection(*map(set, self._runs.values())))
        seeds = {name: [s for of, s in shared if of == name] for name in TRACKS[track].events}
        self.seeds = {name: own for name, own in seeds.items() if own}
        """The seeds that are compared, by sequence."""
        self.methods = sorted(self._runs, key=lambda method: -self.mean(method).value)
        """From the highest mean to the lowest."""

    def mean(self, method: str, sequence: str | None = None, less: str | None = None) -> Mean:
        """A method's performance on one sequence, or its mean over the track's.

        Args:
            method: The method.
            sequence: The sequence, or None for all.
            less: Another method, whose score with the same seed is subtracted from each.
        """
        if sequence is None:
            return Mean.average([self.mean(method, name, less) for name in self.seeds])

        def score(of: str | None, seed: int) -> float:
            return self._runs[of][sequence, seed].performance if of else 0.0

        return Mean.of([score(method, seed) - score(less, seed) for seed in self.seeds[sequence]])

    @cached_property
    def ranked(self) -> list[str]:
        """The `methods` that have a place: those within the budgets, apart from the references."""
        return [x for x in self.methods if x not in REFERENCES and not self._excess(x)]

    @property
    def place(self) -> int | None:
        """That of the entry, from 1. It is None for one that is over a budget."""
        return self._place(self.entry)

    def differ(self, one: str, other: str) -> bool:
        """Whether the interval of the paired difference of `one` and `other` leaves out 0."""
        return self.mean(one, less=other).p_value < SIGNIFICANCE

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each method, with the table's numbers unrounded and their intervals' ends."""
        import pandas as pd

        return pd.DataFrame(self.table.records)

    @cached_property
    def table(self) -> Table:
        track, methods, leader = TRACKS[self.track], self.methods, self.ranked[0]
        means = {name: [self.mean(x, name) for x in methods] for name in self.seeds}
        gaps = [Mean() if x == leader else self.mean(x, less=leader) for x in methods]
        overall = {"mean": [self.mean(x) for x in methods], "difference": gaps}
        places = list(map(self._place, methods))
        sizes = [self._task_bytes(x) / 1000 for x in methods]
        settings = [next(iter(self._runs[x].values())).settings for x in methods]
        columns = [
            Column("place", [str(place or "") for place in places], is_numeric=True),
            Column("method", methods),
            Column.of_means("mean", overall["mean"], 1),
            Column.of_means(f"less {leader}", gaps, 1),
            *(Column.of_means(name, own, 1) for name, own in means.items() if len(means) > 1),
            Column.of_numbers("kB a task", sizes, 1),
            Column("settings", settings),
        ]
        records = [
            {"place": places[row], "method": method}
            | fields(**{name: own[row] for name, own in (overall | means).items()})
            | {"task_bytes": self._task_bytes(method), "settings": settings[row]}
            for row, method in enumerate(methods)
        ]
        title = f"{SUITE} {self.track} (generated data): {track.budget}"
        return Table(title, columns, list(self._sources()), list(self._remarks()), records)

    def __repr__(self) -> str:
        text = plain(Document({"leaderboard": [self.table]}, []))
        return f"{text}\n{self._verdict()}\n" if self.entry else text

    def _place(self, method: str | None) -> int | None:
        return self.ranked.index(method) + 1 if method in self.ranked else None

    def _task_bytes(self, method: str) -> float:
        return max(score.task_bytes for score in self._runs[method].values())

    def _excess(self, method: str) -> str:
        """How a method goes over the track's budgets. It is empty if it does not."""
        rows = max(score.rehearsed_rows for score in self._runs[method].values())
        size, most = self._task_bytes(method), TRACKS[self.track].task_bytes
        if most is not None and size > most:
            return f"it carries {size:,.0f} bytes a task, and the track allows {most:,}"
        if rows > REPLAY_BATCH:
            return f"it rehearses {rows} rows an update, and the track allows {REPLAY_BATCH}"
        return ""

    def _verdict(self) -> str:
        entry = str(self.entry)
        if self.place is None:
            return f"{entry} has no place: {self._excess(entry)}."
        verdict = f"{entry} takes place {self.place} of {len(self.ranked)}."
        level = [x for x in self.ranked if x != entry and not self.differ(entry, x)]
        return (
            f"{verdict} These seeds do not tell it from {', '.join(level)}." if level else verdict
        )

    def _sources(self) -> Iterator[str]:
        track = TRACKS[self.track]
        counts = (f"{len(seeds)} on {name}" for name, seeds in self.seeds.items())
        note = f"Each task has {track.steps:,} updates. Seeds: {', '.join(counts)}."
        if any(len(seeds) < 2 for seeds in self.seeds.values()):
            note += " One seed gives no interval, so a gap of a few points means nothing."
        if absent := [name for name in track.events if name not in self.seeds]:
            note += f" The baselines lack these seeds on {', '.join(absent)}, which is left out."
        yield note
        for name, seeds in self.seeds.items():
            runs = [own[name, seeds[0]] for own in self._runs.values()]
            if len({run.data for run in runs}) > 1:
                yield (
                    f"On {name}, the baselines had other data, so the comparison is approximate. "
                    "Other processors and versions of MuJoCo can generate other data."
                )

    def _remarks(self) -> Iterator[str]:
        yield (
            f"Cells are mean final scores of the learner {LEARNER}, with 95% intervals over seeds. "
            "Differences are paired by seed, and each sequence weighs the same."
        )
        references = ", ".join(x for x in self.methods if x in REFERENCES)
        yield f"References are not tuned, and have no place: {references}."

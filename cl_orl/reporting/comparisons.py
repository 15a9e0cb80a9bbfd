"""Runs, sorted by the data that they learned from and by how they learned it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from cl_orl.reporting.identity import DATA_KEYS, Settings
from cl_orl.reporting.labels import sequence_label
from cl_orl.reporting.learning import learned
from cl_orl.reporting.methods import Lineup, Method, methods_of
from cl_orl.reporting.provenance import has_idle_zero, is_held_out, origin
from cl_orl.reporting.runs import DivergedRun, ReportedRun
from cl_orl.reporting.statistics import Array

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class MethodRuns:
    """A method's runs on one sequence, by seed."""

    method: Method
    label: str
    runs: list[ReportedRun]
    diverged_seeds: list[int]
    """The seeds that have no run here, because they diverged."""

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in self.runs]

    @property
    def precisions(self) -> list[str]:
        return sorted({name for run in self.runs for name in run.precisions})

    @cached_property
    def rehearsed_rows(self) -> float:
        """The most rows that an update rehearsed, or 0 if no run recorded that."""
        return float(np.nan_to_num(self.measure("rehearsed_rows")).max())

    @property
    def rehearses_more(self) -> bool:
        """Whether it draws more old rows than the `replay_batch` to which others are held."""
        return bool(self.rehearsed_rows > self.method.settings.get("replay_batch", 0))

    def measure(self, name: str) -> Array:
        return np.array([run.measures[name] for run in self.runs])

    @cached_property
    def scores(self) -> Array:
        """Seeds x (T+1) x T."""
        return np.stack([run.scores for run in self.runs])

    @property
    def just_learned(self) -> Array:
        return self.scores[:, 1:].diagonal(axis1=1, axis2=2)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each method's runs on one sequence and one version of its data, from the best down."""

    label: str
    groups: list[MethodRuns]

    @property
    def runs(self) -> list[ReportedRun]:
        return [run for group in self.groups for run in group.runs]

    @property
    def name(self) -> str:
        return str(self._first.settings["dataset"])

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(self._first.settings["tasks"])

    @property
    def datasets(self) -> list[Settings]:
        return list(self._first.provenance["datasets"])

    @cached_property
    def origin(self) -> str:
        """Where the data came from. The same data may have reached each run in another way."""
        return origin([dataset for run in self.runs for dataset in run.provenance["datasets"]])

    @property
    def title(self) -> str:
        return f"{self.label}, {self.kind}"

    @property
    def kind(self) -> str:
        """Its data's origin, and what it was scored by unless that is a simulator."""
        return f"{self.origin} data" + ", by held-out action fit" * is_held_out(self.datasets)

    @property
    def budget(self) -> str:
        counts = [int(run.updates[-1]) // len(self.tasks) for run in self.runs]
        ends = dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts)))
        return f"{' to '.join(ends)} updates a task"

    @property
    def steps_factor(self) -> int:
        """How many times its usual updates the `quick` preset gives a learner on this sequence."""
        return max(int(dataset.get("steps_factor", 1)) for dataset in self.datasets)

    @property
    def is_scored(self) -> bool:
        """Whether every task has a simulator, or held-out rows."""
        return not np.isnan(self._first.scores[-1]).any()

    @property
    def is_normalised(self) -> bool:
        has_references = all(dataset["references"] for dataset in self.datasets)
        return self.is_scored and (has_references or is_held_out(self.datasets))

    @property
    def contenders(self) -> list[int]:
        """The places of the groups that may be marked as the best: those with all their seeds."""
        return [place for place, group in enumerate(self.groups) if not group.diverged_seeds]

    @cached_property
    def lineup(self) -> Lineup:
        return Lineup([group.method for group in self.groups])

    @cached_property
    def learned_little(self) -> set[MethodRuns]:
        """The groups that learned too little for their forgetting to mean anything."""
        if not self.is_scored or len(self.tasks) == 1:
            return set()
        untrained = [group.scores[:, 0] for group in self.groups]
        if self.is_normalised:  # Where it was not scored, random actions stand in for it.
            untrained = [np.nan_to_num(scores, nan=0.0) for scores in untrained]
        before = np.array([scores.mean(axis=0) for scores in untrained])
        if np.isnan(before).any():
            return set()
        after = np.array([group.just_learned.mean(axis=0) for group in self.groups])
        scale = 100.0 if self.is_normalised else abs(before.mean(axis=0))
        enough = learned(after - before, scale)
        return {group for group, passed in zip(self.groups, enough, strict=True) if not passed}

    @property
    def _first(self) -> ReportedRun:
        return self.groups[0].runs[0]


def compare(runs: Iterable[ReportedRun], diverged: Sequence[DivergedRun] = ()) -> list[Comparison]:
    by_seed = sorted(runs, key=lambda run: run.seed)
    pools = list(
        sort_into(by_seed, lambda run: (frozenset(run.settings.items()), _zero(run))).values()
    )
    by_data: dict[tuple[Hashable, ...], dict[Method, list[ReportedRun]]] = defaultdict(dict)
    for pool, method in zip(pools, methods_of([pool[0].settings for pool in pools]), strict=True):
        by_data[(*(pool[0].settings[key] for key in DATA_KEYS), _zero(pool[0]))][method] = pool
    sequences = [dict(zip((*DATA_KEYS, "zero"), values, strict=True)) for values in by_data]
    comparisons = [
        _comparison(sequence_label(sequence, sequences), members, diverged)
        for sequence, members in zip(sequences, by_data.values(), strict=True)
    ]
    return sorted(comparisons, key=lambda comparison: comparison.label)


def sort_into(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    heaps = defaultdict(list)
    for item in items:
        heaps[key(item)].append(item)
    return dict(heaps)


def _zero(run: ReportedRun) -> str:
    """What scores 0. Older results always take the random return, and so have another scale."""
    return "idle" if has_idle_zero(run.provenance["datasets"]) else "random"


def _comparison(
    label: str, runs: dict[Method, list[ReportedRun]], diverged: Sequence[DivergedRun]
) -> Comparison:
    labels = Lineup(list(runs)).labels
    groups = [
        MethodRuns(method, labels[method], own, _lost_seeds(own, diverged))
        for method, own in runs.items()
    ]
    return Comparison(label, sorted(groups, key=_rank))


def _lost_seeds(runs: list[ReportedRun], diverged: Sequence[DivergedRun]) -> list[int]:
    seeds = {run.seed for run in diverged if run.settings == runs[0].settings}
    return sorted(seeds - {run.seed for run in runs})


def _rank(group: MethodRuns) -> tuple[float, str]:
    return -np.nan_to_num(group.measure("performance").mean()), group.label

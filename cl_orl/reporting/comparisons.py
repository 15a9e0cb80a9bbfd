"""Runs, sorted by the data that they learned from and by how they learned it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.identity import Settings
from cl_orl.reporting.labels import is_hyperparameter, sequence_label
from cl_orl.reporting.learning import learned
from cl_orl.reporting.methods import Lineup, Method, Name, method_settings, methods_of
from cl_orl.reporting.pooling import Design, Order, Sample, design_of
from cl_orl.reporting.provenance import is_held_out, origin
from cl_orl.reporting.rows import FINE_TUNING, INDEPENDENT, Row, rows_of
from cl_orl.reporting.runs import ONLINE, DivergedRun, ReportedRun
from cl_orl.reporting.statistics import Array, Mean
from cl_orl.reporting.text import natural, printable


@dataclass(frozen=True, eq=False)
class MethodRuns:
    """A method's runs on one sequence, by task order and then by seed."""

    method: Method
    row: Row
    """The same object for the method's runs on every sequence."""
    name: Name
    label: str
    """`name`, as the user has renamed it. It has only what tells this sequence's rows apart."""
    runs: list[ReportedRun]
    diverged_seeds: list[int]
    """The seeds that have no run here, because they diverged."""

    @property
    def seeds(self) -> list[int]:
        return self.design.seeds

    @cached_property
    def design(self) -> Design:
        return design_of(tuple(run.trial for run in self.runs))

    @property
    def spellings(self) -> tuple[str, ...]:
        """What `--rows` and `--baseline` may call it."""
        stored = self.method.settings["replay"], self.method.settings["algo"]
        return self.label, self.row.label, *self.name.spellings, *self.row.name.spellings, *stored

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

    def sample(self, name: str) -> Sample:
        """Each run's value of a metric or a cost."""
        return Sample(self.design, self.measure(name))

    def mean(self, values: ArrayLike) -> Mean:
        """The mean of a value for each run, pooled over orders and seeds."""
        return self.design.mean(values)

    @cached_property
    def scores(self) -> Array:
        """Runs x (T+1) x T. A column is a place in the run's own order, and not a task."""
        return np.stack([run.scores for run in self.runs])

    @property
    def just_learned(self) -> Array:
        return self.scores[:, 1:].diagonal(axis1=1, axis2=2)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each method's runs on one sequence and one version of its data, in any task order."""

    label: str
    groups: list[MethodRuns]
    """In the order of the report's rows."""
    spellings: tuple[str, ...]
    """What `--sequences` may call it. The first is its label before any renaming."""
    lineup: Lineup
    references: list[ReportedRun]
    """Its `independent` runs, whether or not they are shown."""

    @property
    def runs(self) -> list[ReportedRun]:
        return [run for group in self.groups for run in group.runs]

    @property
    def name(self) -> str:
        return str(self._first.settings["dataset"])

    @property
    def tasks(self) -> tuple[str, ...]:
        """Their names, in the first of `orders`."""
        return self._first.tasks

    @cached_property
    def orders(self) -> dict[Order, tuple[str, ...]]:
        """Each order in which some method learned the tasks, with their names in that order."""
        names = dict(zip(self._first.order, self.tasks, strict=True))
        orders = sorted({run.order for run in self.runs})
        return {order: tuple(names[task] for task in order) for order in orders}

    def in_order(self, order: Order) -> "Comparison":
        """The same comparison, with only the runs of one task order."""
        groups = [
            replace(group, runs=runs)
            for group in self.groups
            if (runs := [run for run in group.runs if run.order == order])
        ]
        references = [run for run in self.references if run.order == order]
        return replace(self, groups=groups, references=references)

    def by_task(self, runs: Sequence[ReportedRun], values: ArrayLike) -> Array:
        """Rearrange the last axis of runs x ... x T from each run's order to that of `tasks`."""
        values = np.asarray(values, dtype=float)
        if all(run.order == self._first.order for run in runs):
            return values
        ranks = np.argsort(self._first.order, kind="stable").argsort()
        places = [np.argsort(run.order, kind="stable")[ranks] for run in runs]
        return np.stack([own[..., at] for own, at in zip(values, places, strict=True)])

    @property
    def online(self) -> int:
        """The steps of interaction in each task, or 0 for offline runs."""
        return int(self._first.sequence[ONLINE])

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
        """Its data's origin, any interaction, and what scored it unless that is a simulator."""
        interaction = f" and {self.online:,} steps of online interaction a task" * (self.online > 0)
        scorer = ", by held-out action fit" * is_held_out(self.datasets)
        return f"{self.origin} data{interaction}{scorer}"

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

    @cached_property
    def contenders(self) -> list[MethodRuns]:
        """The groups that may be marked as the best: those with every order and no lost seed."""
        complete = (x for x in self.groups if len(x.design.orders) == len(self.orders))
        return [group for group in complete if not group.diverged_seeds]

    @cached_property
    def learned_little(self) -> set[MethodRuns]:
        """The groups that learned too little for their forgetting to mean anything."""
        if not self.is_scored or len(self.tasks) == 1:
            return set()
        untrained = [self.by_task(group.runs, group.scores[:, 0]) for group in self.groups]
        if self.is_normalised:  # Where it was not scored, random actions stand in for it.
            untrained = [np.nan_to_num(scores, nan=0.0) for scores in untrained]
        before = np.array([scores.mean(axis=0) for scores in untrained])
        if np.isnan(before).any():
            return set()
        after = np.array([self.by_task(x.runs, x.just_learned).mean(axis=0) for x in self.groups])
        scale = 100.0 if self.is_normalised else abs(before.mean(axis=0))
        were_early = self.by_task(self.runs, [np.arange(len(self.tasks))[::-1]] * len(self.runs))
        enough = learned(after - before, scale, were_early.any(axis=0))
        return {group for group, passed in zip(self.groups, enough, strict=True) if not passed}

    @cached_property
    def _first(self) -> ReportedRun:
        return min(self.runs, key=lambda run: run.order)


def compare(
    runs: Iterable[ReportedRun],
    diverged: Sequence[DivergedRun] = (),
    rename: Mapping[str, str] | None = None,
    references: Iterable[ReportedRun] | None = None,
) -> list[Comparison]:
    """Sort runs by sequence and method.

    Forward transfer is measured against the `independent` runs among `references`, which are by
    default the same runs.
    """
    runs = sorted(runs, key=lambda run: run.trial)
    pools = list(sort_into(runs, _pool).values())
    by_sequence: dict[Hashable, dict[Method, list[ReportedRun]]] = defaultdict(dict)
    methods = methods_of([pool[0].settings for pool in pools])
    rename = _also_by_class(rename or {}, methods)
    for pool, method in zip(pools, methods, strict=True):
        by_sequence[_sequence(pool[0])][method] = pool
    lineups = {sequence: Lineup(list(members)) for sequence, members in by_sequence.items()}
    rows = rows_of(list(lineups.values()), rename)
    sequences = {_sequence(pool[0]): pool[0].sequence for pool in pools}
    offered = runs if references is None else sorted(references, key=lambda run: run.trial)
    independent = sort_into((x for x in offered if x.settings["replay"] == INDEPENDENT), _sequence)
    comparisons = []
    for key, members in by_sequence.items():
        names, lost = lineups[key].names, _lost_runs(members.values(), diverged)
        labels = {x: rows[x].name.own_name(rename) or names[x].label(rename) for x in members}
        groups = [
            MethodRuns(x, rows[x], names[x], labels[x], own, _lost_seeds(own, lost))
            for x, own in members.items()
        ]
        label = sequence_label(sequences[key], list(sequences.values()))
        name = str(sequences[key]["dataset"])
        renamed = rename.get(label) or rename.get(name, name) + label.removeprefix(printable(name))
        comparisons.append(
            Comparison(
                label=printable(renamed),
                groups=sorted(groups, key=lambda group: group.row.place),
                spellings=(label, name, renamed),
                lineup=lineups[key],
                references=independent.get(key, []),
            )
        )
    return sorted(comparisons, key=lambda comparison: natural(comparison.spellings[0]))


def groups_called(groups: Sequence[MethodRuns], name: str) -> list[MethodRuns]:
    """Those that a user means by this name. Where `bc` could be either, it is the strategy."""
    of_strategy = [group for group in groups if group.name.replay == name]
    return of_strategy or [group for group in groups if name in group.spellings]


def against(groups: Sequence[MethodRuns], baseline: str | None) -> dict[MethodRuns, MethodRuns]:
    """For each group that is no baseline, the baseline that differs in the fewest settings.

    Unless one is named, the baseline is fine-tuning. If no group or every group is that, it is the
    first.
    """
    baselines = groups_called(groups, baseline or FINE_TUNING)
    if baseline is None and len(baselines) in (0, len(groups)):
        baselines = list(groups[:1])
    return {
        group: min(baselines, key=lambda other: _distance(group.method, other.method))
        for group in groups
        if baselines and group not in baselines
    }


def _also_by_class(rename: Mapping[str, str], methods: Sequence[Method]) -> dict[str, str]:
    """The same names, with one that is given for `file.py:Class` also under `Class`."""
    pairs = ((x.settings[key], x.printed[key]) for x in methods for key in ("algo", "replay"))
    return {printed: rename[stored] for stored, printed in pairs if stored in rename} | dict(rename)


def _distance(first: Method, second: Method) -> tuple[int, int]:
    """In how many settings two methods differ. Hyperparameters only break a tie."""
    keys = dict(first.settings.items() ^ second.settings.items())
    return sum(not is_hyperparameter(key) for key in keys), len(keys)


def _sequence(run: ReportedRun) -> Hashable:
    return tuple(run.sequence.values())


def _pool(run: ReportedRun) -> Hashable:
    return _sequence(run), frozenset(method_settings(run.settings).items())


def _lost_runs(
    pools: Iterable[list[ReportedRun]], diverged: Sequence[DivergedRun]
) -> list[DivergedRun]:
    """The diverged runs of the sequence that these finished ones had."""
    finished = [run.settings for pool in pools for run in pool]

    def is_here(lost: Settings) -> bool:
        if _tasks_with_data(lost) != _tasks_with_data(finished[0]):
            return False
        # The hash of the simulators depends on the order, so only the same order can vouch for it.
        alike = [each for each in finished if _in_turn(each) == _in_turn(lost)]
        return not alike or alike[0]["environment_sha256"] == lost.get("environment_sha256")

    return [run for run in diverged if is_here(run.settings)]


def _tasks_with_data(settings: Settings) -> Any:
    return settings["dataset"], settings.get(ONLINE), Counter(settings.get("data_sha256", ()))


def _in_turn(settings: Settings) -> Hashable:
    """What tells one task order from another, in a run that may have no result."""
    return settings["tasks"], settings.get("data_sha256")


def _lost_seeds(runs: list[ReportedRun], diverged: Sequence[DivergedRun]) -> list[int]:
    own = [x for x in diverged if method_settings(x.settings) == method_settings(runs[0].settings)]
    finished = {(_in_turn(run.settings), run.seed) for run in runs}
    return sorted({x.seed for x in own if (_in_turn(x.settings), x.seed) not in finished})

"""A finished run's task, made again from what its result.json records.

A run folder may come from anyone, so nothing that it names is imported or downloaded. What it
cannot say safely comes from the user's own sequence, and is checked against the record.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import gymnasium

from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Environment
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.from_gymnasium import GymnasiumTask
from cl_orl.errors import UsageError
from cl_orl.tasks.facts import Facts, scored_measure
from cl_orl.tasks.plan import Dataset, Plan, make_plan
from cl_orl.tasks.sequence import with_unit_actions
from cl_orl.tasks.sequence_file import TaskEntry, has_text
from cl_orl.tasks.sources import Source
from cl_orl.tasks.task_source import TaskSource, describe, usual_transitions

_GIVE_DATASET = "Give the run's sequence with --dataset, or `load_run(folder, dataset=...)`."


@dataclass(frozen=True)
class RecordedTask:
    """One task of a finished run: its simulator and its data, found when they are needed.

    `dataset` is the run's sequence, if the user gave it again, and `data_dir` where its files are.
    """

    name: str
    facts: Facts
    dataset: Dataset | None = None
    data_dir: Path | None = None

    @property
    def env(self) -> Environment | None:
        return self._task.env if self._task else self._gymnasium

    def load(self) -> Transitions:
        """The very data that the run learned from, with actions in [-1, 1]."""
        if self.facts.origin == "none":
            raise UsageError(f"{self.name} was learned without data, so it has none to use.")
        for task_source in (
            self._recorded_sources() if self.dataset is None else self._own_sources()
        ):
            if (data := task_source.read()).fingerprint() == self.facts.sha256:
                return with_unit_actions(data, self.facts.action_bounds)
        if self.dataset is not None:
            raise UsageError(
                f"No task of that sequence has the data that {self.name} was learned from. Check "
                "--dataset, and that its files have not changed."
            )
        cause = "Generating it again" if self.facts.quality else str(self._file())
        raise UsageError(
            f"{cause} does not give the data that {self.name} was learned from: it has changed, or "
            f"its sequence relabels or sizes it. {_GIVE_DATASET}"
        )

    @cached_property
    def _task(self) -> FamilyTask | None:
        recorded = self.facts.environment
        if "task" not in recorded:
            return None
        # Only true changes, so that an unchanged task finds its data in the cache.
        usual = describe(FamilyTask.parse(recorded["task"]))["params"]
        changes = {
            key: value for key, value in recorded["params"].items() if usual.get(key) != value
        }
        return FamilyTask.parse(recorded["task"], changes)

    @cached_property
    def _gymnasium(self) -> GymnasiumTask | None:
        if "env" not in self.facts.environment:
            return None
        env = self._recorded_gymnasium() if self.dataset is None else self._own_gymnasium()
        found = (env.observation_size, env.action_size, env.action_bounds)
        if found != (self.facts.observation_size, self.facts.action_size, self.facts.action_bounds):
            raise UsageError(
                f"{env.robot} has other observations or actions than it had in this run. Install "
                "the version that the run used."
            )
        env.scores_success = scored_measure(self.facts.references) == "success"
        return env

    def _recorded_gymnasium(self) -> GymnasiumTask:
        name, kwargs = self.facts.environment["env"], self.facts.environment["env_kwargs"]
        module, colon, _ = name.partition(":")
        if (module not in sys.modules) if colon else (name not in gymnasium.registry):
            raise UsageError(
                f"The simulator {name} needs code that is not loaded, and cl-orl imports nothing "
                f"that a run folder names. {_GIVE_DATASET}"
            )
        # Text may name a module or a file, or stand for an object that JSON could not hold.
        if texts := [key for key, value in kwargs.items() if has_text(value)]:
            raise UsageError(
                f"The argument {texts[0]} of {name} is more than numbers, and cl-orl does not take "
                f"such a one from a run folder. {_GIVE_DATASET}"
            )
        return GymnasiumTask(name, kwargs)

    def _own_gymnasium(self) -> GymnasiumTask:
        for entry in self._plan.entries:
            env = None
            if entry.env:  # Then its data need not be at hand.
                env = GymnasiumTask(entry.env, entry.env_kwargs, entry.horizon, self._plan.folder)
            elif not entry.task:
                env = TaskSource.of(entry, self._plan).gymnasium
            if env and describe(env) == self.facts.environment:
                return env
        raise UsageError(
            f"No task of that sequence has the simulator of {self.name}, which is "
            f"{self.facts.environment}. Check --dataset."
        )

    @cached_property
    def _plan(self) -> Plan:
        assert self.dataset is not None
        if self.facts.quality or self.facts.origin == "none":
            return make_plan(self.dataset)
        return make_plan(self.dataset, source="official", data_dir=self.data_dir)

    def _own_sources(self) -> Iterator[TaskSource]:
        """Those in this simulator. `--tasks` may have put them in another order."""
        for entry in self._plan.entries:
            if entry.generate == self.facts.quality and entry.part == self.facts.part:
                task_source = TaskSource.of(entry, self._plan)
                if task_source.description.get("task") == self.facts.environment.get("task"):
                    yield task_source

    def _recorded_sources(self) -> Iterator[TaskSource]:
        facts = self.facts
        source = None if facts.quality else Source(self._file())
        # The record has the rows that came out. Whole episodes may overshoot those asked for.
        sizes: list[int | None] = [facts.transitions]
        if facts.quality and (facts.part or facts.transitions >= usual_transitions(self._task)):
            sizes.insert(0, None)
        for size in sizes:
            entry = TaskEntry.model_construct(
                generate=facts.quality, transitions=size, part=facts.part, columns=facts.columns
            )
            yield TaskSource(entry, source, self._task, self._gymnasium)

    def _file(self) -> Path:
        """Where it was, or under `data_dir` by as much of its old path as is found there."""
        if self.facts.path is None:
            raise UsageError(f"The data of {self.name} did not come from a file. {_GIVE_DATASET}")
        places = [Path(self.facts.path)]
        if self.data_dir:
            parts = PurePosixPath(self.facts.path.replace("\\", "/").lstrip("/")).parts
            places = [self.data_dir.joinpath(*parts[first:]) for first in range(len(parts))]
        for place in places:
            if place.exists():
                return place
        raise UsageError(
            f"The data of {self.name} is not at {places[-1]}. Give the folder that holds it with "
            "--data-dir, or the run's sequence with --dataset. `load_run` takes both."
        )

"""An entry's simulator and its data, made to fit one another."""

import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cl_orl.data import generation
from cl_orl.data.catalogue import d4rl_files
from cl_orl.data.loading import naming, read_dataset
from cl_orl.data.readers import pickles
from cl_orl.data.transitions import Transitions
from cl_orl.envs.action_bounds import from_unit_range
from cl_orl.envs.antmaze import AntMaze
from cl_orl.envs.base import Environment
from cl_orl.envs.behaviour import random_actions
from cl_orl.envs.families import FAMILIES, Family, FamilyTask
from cl_orl.envs.from_gymnasium import GymnasiumTask
from cl_orl.errors import UsageError
from cl_orl.host_randomness import HostStates
from cl_orl.tasks import splitter
from cl_orl.tasks.metaworld_files import refuse_v1
from cl_orl.tasks.minari_env import environment_of
from cl_orl.tasks.physics_check import with_fitting_inertia
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence_file import TaskEntry
from cl_orl.tasks.sources import Source, find_file, locate

_RANDOM_TRANSITIONS = 50_000


@dataclass(frozen=True, eq=False)
class TaskSource:
    """Where one task's data and simulator come from."""

    entry: TaskEntry
    source: Source | None
    """None if the data is generated."""
    task: FamilyTask | None
    gymnasium: GymnasiumTask | None

    @classmethod
    def of(cls, entry: TaskEntry, plan: Plan) -> "TaskSource":
        task = _family_task(entry.task, entry, plan) if entry.task else None
        env = (
            GymnasiumTask(entry.env, entry.env_kwargs, entry.horizon, plan.folder)
            if entry.env
            else None
        )
        is_read = entry.has_data and not entry.generate
        source = locate(entry.data, plan.folder, plan.data_dir) if is_read else None
        if source and not task and "env" not in entry.model_fields_set:
            if source.task:
                task = _family_task(source.task, entry, plan)
            elif source.minari and (spec := environment_of(source.minari)):
                env = GymnasiumTask(*spec)
        if env and entry.score:
            env.scores_success = entry.score == "success"
        elif env and not (entry.references or (source and source.references and not entry.env)):
            env.scores_success = env.reports_success()
        return cls(entry, source, task, env)

    @property
    def env(self) -> Environment | None:
        return self.task.env if self.task else self.gymnasium

    @property
    def description(self) -> dict[str, Any]:
        return describe(self.task or self.gymnasium)

    def name(self, position: int) -> str:
        """What tables call the task at this place of a sequence."""
        unnamed = self.env.robot if self.env else f"task {position}"
        return self.entry.name or str(self.task or unnamed)

    def fitted_to(self, data: Transitions) -> "TaskSource":
        """With the capsule inertia that replays this data."""
        if self.task is None or self.source is None:
            return self
        return replace(self, task=with_fitting_inertia(self.task, data))

    def read(self) -> Transitions:
        """The entry's data, split and relabelled. Actions are as they were recorded."""
        entry, env = self.entry, self.env
        if not (self.source or entry.generate):
            raise UsageError(f"{self.name(0)} has no data. Give its entry `data` or `generate`.")
        source, columns = self.source, {str(role): own for role, own in entry.columns.items()}
        data = read_dataset(source.readable, env, columns) if source else self._generated()
        sizes = (data.observations.shape[1], data.actions.shape[1])
        if env is not None and sizes != (env.observation_size, env.action_size):
            name = entry.data if isinstance(entry.data, str | Path) else "The data"
            refuse_v1(name, data, env)
            raise UsageError(
                f"{name} has {sizes[0]} observations and {sizes[1]} actions, but "
                f"{self.task or env.robot} has {env.observation_size} and {env.action_size}. "
                "Name the task that it was recorded in."
            )
        if entry.goal and self.source:
            data = splitter.relabel_goal(data, entry.goal)
        if entry.relabel and self.task and self.source:
            data = splitter.relabel_reward(data, FamilyTask.parse(entry.relabel).env, self.task.env)
        return splitter.take_part(data, entry.part) if entry.part else data

    def _generated(self) -> Transitions:
        entry = self.entry
        if self.task:
            rows = entry.transitions or usual_transitions(self.task)
            return generation.cached(self.task, str(entry.generate), rows)
        return self._random_rollouts

    @cached_property
    def _random_rollouts(self) -> Transitions:
        """Kept in memory and not in the cache, which could not tell when the code changes."""
        env = self.gymnasium
        assert env is not None
        rows = self.entry.transitions or usual_transitions(None)
        with HostStates().left_for(seed=0):  # An environment may draw on the global generators.
            data = generation.roll_out(env, [partial(random_actions, env)], rows, env.robot)
        return with_recorded_actions(data, env)


def with_recorded_actions(data: Transitions, env: Environment) -> Transitions:
    """Data whose actions lie in [-1, 1], with those in the environment's own units."""
    low, high = (np.asarray(bound, np.float32) for bound in env.action_bounds)
    return replace(data, actions=from_unit_range(data.actions, low, high))


def usual_transitions(task: FamilyTask | None) -> int:
    """How many are generated, unless the entry says."""
    return FAMILIES[task.family].transitions if task else _RANDOM_TRANSITIONS


def family_of(entry: TaskEntry) -> Family | None:
    """The built-in family of the entry's task, or of its D4RL dataset's."""
    official = d4rl_files().get(entry.data.lower()) if isinstance(entry.data, str) else None
    return FAMILIES.get((entry.task or (official.task if official else "")).partition(":")[0])


def steps_factor(entry: TaskEntry) -> int:
    """That of the entry's family, or 1 if it has none."""
    return family.steps_factor if (family := family_of(entry)) else 1


def describe(simulator: FamilyTask | GymnasiumTask | None) -> dict[str, Any]:
    """All that defines it, as JSON."""
    described: dict[str, Any] = {}
    if isinstance(simulator, FamilyTask):
        inertia = {"inertia": simulator.inertia} if simulator.inertia else {}
        described = {"task": str(simulator), "params": simulator.parameters | inertia}
    elif simulator:
        described = {"env": simulator.robot, "env_kwargs": simulator.kwargs}
    return dict(json.loads(json.dumps(described, default=repr)))


def _family_task(name: str, entry: TaskEntry, plan: Plan) -> FamilyTask:
    changes = {}
    if entry.params_file:
        changes = _macaw_parameters(find_file(entry.params_file, plan.folder, plan.data_dir))
    if entry.goal:
        if FAMILIES[FamilyTask.parse(name).family].cls is not AntMaze:
            raise UsageError(f"`goal` is a place in a maze, and {name} is not one.")
        changes["goal"] = entry.goal
    return FamilyTask.parse(name, changes | entry.params)


def _macaw_parameters(path: Path) -> dict[str, Any]:
    with naming(path):
        content = pickles.load(path)
    parameters = content[0] if isinstance(content, list) and len(content) == 1 else content
    if not isinstance(parameters, dict):
        raise UsageError(f"{path} is not a MACAW task file, which holds one dictionary in a list.")
    return {
        str(key): np.ravel(value).tolist() if np.size(value) > 1 else np.ravel(value).tolist()[0]
        for key, value in parameters.items()
    }

"""A sequence of tasks, ready for the engine."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cl_orl.data.moments import Moments
from cl_orl.data.transitions import Transitions
from cl_orl.envs.action_bounds import clipping_note, to_unit_range
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.from_gymnasium import GymnasiumTask
from cl_orl.envs.sawyer import Sawyer
from cl_orl.errors import UsageError
from cl_orl.tasks.facts import scored_measure
from cl_orl.tasks.horizon_check import check_horizon, horizon_note
from cl_orl.tasks.metaworld_files import is_of_v2
from cl_orl.tasks.physics_check import (
    PHYSICS_TOLERANCE,
    REWARD_TOLERANCE,
    Errors,
    replay_errors,
)
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.references import references_of
from cl_orl.tasks.task_source import TaskSource, steps_factor

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SequenceTask:
    """One task of a sequence, ready to be learned: its data, and its simulator if it has one."""

    name: str
    env: Environment | None
    robot: str
    read: Callable[[], Transitions]
    """Reads the data anew, so that a long sequence holds one dataset at a time."""
    provenance: dict[str, Any]
    moments: Moments
    """Of the observations that are learned from."""
    is_held_out: Array | None = None
    """For each row, whether it is kept for scoring, if the task is scored so."""

    @property
    def training_rows(self) -> int:
        return int(
            self.provenance["transitions"] - self.provenance.get("held_out", {}).get("rows", 0)
        )

    @property
    def has_data(self) -> bool:
        """If not, it is only a simulator, and can be learned only by interaction."""
        return bool(self.provenance["origin"] != "none")

    @property
    def sizes(self) -> tuple[int, int]:
        return self.provenance["observation_size"], self.provenance["action_size"]

    @property
    def description(self) -> str:
        """What the task is, in words if its entry has any."""
        return str(self.provenance.get("description", self.name))

    def load(self) -> Transitions:
        """The data to learn from, with actions in [-1, 1]."""
        data = self._whole()
        return data if self.is_held_out is None else data.subset(~self.is_held_out)

    def load_held_out(self) -> Transitions:
        """The rest of the data."""
        assert self.is_held_out is not None
        return self._whole().subset(self.is_held_out)

    def _whole(self) -> Transitions:
        data = self.read()
        if data.fingerprint() != self.provenance["sha256"]:
            raise UsageError(f"The data of {self.name} changed during the run. Restore it.")
        return with_unit_actions(data, self.provenance["action_bounds"])

    def score(self, mean: float | None) -> float | None:
        """The score of a mean return or, if the task is scored by success, of a success rate."""
        return None if mean is None else score(mean, self.provenance["references"])

    def score_of(self, means: Mapping[str, float] | None) -> float | None:
        """The score of episodes whose measures have these means."""
        if means is not None and (held_out := self.provenance.get("held_out")):
            return float(100 * (1 - means["action_error"] / held_out["action_variance"]))
        measure = scored_measure(self.provenance["references"])
        return None if means is None else self.score(means[measure])


def with_unit_actions(data: Transitions, bounds: tuple[Any, Any]) -> Transitions:
    return replace(data, actions=to_unit_range(data.actions, bounds).clip(-1.0, 1.0))


def score(mean: float, references: Mapping[str, Any] | None) -> float:
    """A return or a success rate on the scale of the references. Without them, the return."""
    if references is None:
        return mean
    low, high = references["random"], references["expert"]
    return float(100.0 * (mean - low) / (high - low))


def prepare(plan: Plan) -> list[SequenceTask]:
    """Get and check every task's data, so that whatever is wrong shows before training."""
    first_places: dict[int, int] = {}  # A repeated entry is prepared once.
    for position, entry in enumerate(plan.entries):
        first_places.setdefault(id(entry), position)
    # Every simulator and file is found before the first is generated or read.
    sources = {place: TaskSource.of(plan.entries[place], plan) for place in first_places.values()}
    ready = {place: _prepare(source, place, plan.is_macaw) for place, source in sources.items()}
    tasks = [ready[first_places[id(entry)]] for entry in plan.entries]
    unscaled = [task.name for task in tasks if task.env and not task.provenance["references"]]
    if unscaled:
        log.warning(
            "%s has no reference returns, so all scores are raw returns. To normalise them, add "
            '"references": [RANDOM, EXPERT] to its entry.',
            unscaled[0],
        )
        for task in tasks:
            task.provenance["references"] = None  # A mean over two scales would mean nothing.
            if isinstance(task.env, GymnasiumTask):
                task.env.scores_success = False
    return tasks


def _prepare(task_source: TaskSource, position: int, is_macaw: bool) -> SequenceTask:
    if not task_source.entry.has_data:
        return _without_data(task_source, position)
    data = task_source.read()
    task_source = task_source.fitted_to(data)
    entry, env, source = task_source.entry, task_source.env, task_source.source
    name = task_source.name(position)
    sizes = (data.observations.shape[1], data.actions.shape[1])
    # Without a simulator, the bounds are as wide as the data needs.
    reach = np.maximum(np.maximum(data.actions.max(0), -data.actions.min(0)), 1.0)
    bounds = env.action_bounds if env else ((-reach).tolist(), reach.tolist())
    notes = clipping_note(data.actions, bounds), env and horizon_note(data, env)
    repairs = [note for note in (*data.repairs, *notes) if note]
    errors = replay_errors(data, env) if env and source else Errors()
    references = references_of(task_source)
    if env and source and references and data.has_rewards:
        check_horizon(name, data, env, references)
    official = source is not None and (source.official or is_macaw)
    returns = data.returns
    provenance = {
        "environment": task_source.description,
        "origin": "generated" if data.generated else "official" if official else "file",
        "quality": entry.generate,
        "path": str(source.readable) if source and isinstance(source.readable, Path) else None,
        "part": entry.part and entry.part.model_dump(exclude_none=True),
        "sha256": data.fingerprint(),
        "transitions": len(data),
        "episodes": len(returns),
        "mean_return": float(returns.mean()),
        "observation_size": sizes[0],
        "action_size": sizes[1],
        "action_bounds": list(bounds),
        "steps_factor": steps_factor(entry),
        "repairs": repairs,
        **errors._asdict(),
        "references": references and references._asdict(),
    }
    if env and env.scores_success:
        provenance["success_rate"] = _success_rate(data, env)
    if entry.columns:
        provenance["columns"] = entry.columns
    if not data.has_rewards:
        provenance |= {"has_rewards": False, "reward_error": None}
    if entry.description:
        provenance["description"] = entry.description
    if is_of_v2(data, env):
        provenance["is_metaworld_v2"] = True
    robot, moments = env.robot if env else str(sizes), Moments.of(data.observations)
    task = SequenceTask(name, env, robot, task_source.read, provenance, moments)
    _report(task)
    return task


def _without_data(task_source: TaskSource, position: int) -> SequenceTask:
    """Its observations are not scaled: columns that random steps barely move would become huge."""
    entry, env, references = task_source.entry, task_source.env, references_of(task_source)
    assert env is not None
    provenance = {
        "environment": task_source.description,
        "origin": "none",
        **dict.fromkeys(("quality", "path", "part")),
        "sha256": "",
        **dict.fromkeys(("transitions", "episodes", "mean_return"), 0),
        "observation_size": env.observation_size,
        "action_size": env.action_size,
        "action_bounds": list(env.action_bounds),
        "steps_factor": steps_factor(entry),
        "repairs": [],
        **Errors()._asdict(),
        "references": references and references._asdict(),
        **({"description": entry.description} if entry.description else {}),
    }
    moments = Moments(np.zeros(env.observation_size), np.ones(env.observation_size))
    name = task_source.name(position)
    return SequenceTask(name, env, env.robot, task_source.read, provenance, moments)


def _success_rate(data: Transitions, env: Environment) -> float | None:
    """The share of the data's episodes that succeed, if the data tells."""
    flags = data.infos.get("success", data.infos.get("is_success"))
    if data.generated and isinstance(env, Sawyer):
        flags = data.terminals
    if flags is None or flags.dtype.kind not in "biuf" or flags.size != len(data):
        return None
    return float((np.bincount(data.episode_ids, flags.ravel() > 0) > 0).mean())


def _report(task: SequenceTask) -> None:
    facts = task.provenance
    log.info(
        "%s: %s transitions in %s episodes of %s, mean return %.4g.",
        task.name,
        f"{facts['transitions']:,}",
        f"{facts['episodes']:,}",
        "generated data" if facts["origin"] == "generated" else facts["path"] or "your data",
        facts["mean_return"],
    )
    if part := facts["part"]:
        log.info(
            "%s: that is part %d of %d by %s.", task.name, part["index"] + 1, part["of"], part["by"]
        )
    for repair in facts["repairs"]:
        log.warning("%s: %s.", task.name, repair)
    if task.env is None:
        log.warning("%s has no simulator, so it has no returns.", task.name)
    elif (facts["physics_error"] or 0) > PHYSICS_TOLERANCE:
        log.warning(
            "%s: the simulator does not reproduce the data (median error %.2g after one step), so "
            "its returns may mislead. Check the task and its parameters.",
            task.name,
            facts["physics_error"],
        )
    elif (facts["reward_error"] or 0) > REWARD_TOLERANCE:
        log.warning(
            "%s: the simulator does not reproduce the data's rewards (median error %.2g). The "
            "data may be of another task.",
            task.name,
            facts["reward_error"],
        )

"""`cl_orl.generate`: a sequence's data and references, from the user's own policy."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from cl_orl.config.options import task_numbers
from cl_orl.data.generation import roll_out
from cl_orl.envs.base import Environment
from cl_orl.envs.behaviour import REFERENCE_SEED, Behaviour, no_actions, random_actions
from cl_orl.envs.rollouts import batches, episode_returns, start_streams
from cl_orl.errors import UsageError
from cl_orl.randomness import seeded
from cl_orl.runs.collectors import Collector, OwnPolicy, collector
from cl_orl.tasks.export import Written, simulator_entry, write_sequence
from cl_orl.tasks.plan import Dataset, plan_of_simulators
from cl_orl.tasks.references import EPISODES, References, references_of
from cl_orl.tasks.sequence_file import MOST_TRANSITIONS
from cl_orl.tasks.task_source import TaskSource, usual_transitions, with_recorded_actions
from cl_orl.validation import Strict, checked

log = logging.getLogger(__name__)


class _Recipe(Strict):
    noise: float = Field(ge=0, le=10)
    transitions: int | None = Field(ge=1, le=MOST_TRANSITIONS)


def generate(
    dataset: Dataset,
    policy: OwnPolicy | Sequence[OwnPolicy],
    out: str | os.PathLike[str],
    *,
    tasks: Any = None,
    noise: float = 0.1,
    transitions: int | None = None,
) -> Path:
    """Record your own policy in each task's simulator, and write the data as a sequence.

    Args:
        dataset: A sequence, a Gymnasium id, or a family's task such as `cheetah_dir:0`.
        policy: A function from an observation to an action, `file.py:name`, an exported policy's
            file, a `Run` or a run's folder. A list has one for each task.
        out: The folder for the data files and the sequence file.
        tasks: Which of the sequence's tasks to record, as in `--tasks`.
        noise: The standard deviation of the noise added to actions, if their bounds are ±1.
        transitions: The least number of transitions to record of each task.

    Returns:
        The path of the sequence file.
    """
    given = {"noise": noise, "transitions": transitions}
    recipe = checked(_Recipe.model_validate, given, "--{}".format)
    plan = plan_of_simulators(dataset, task_numbers(tasks))
    policies: Any = policy if isinstance(policy, list | tuple) else [policy]
    if len(policies) not in (1, count := len(plan.entries)):
        raise UsageError(f"Give one policy, or one for each of the {count} tasks.")
    sources = [TaskSource.of(entry, plan) for entry in plan.entries]
    collectors = [
        collector(policies[place % len(policies)], _simulator(source), source.name(place), place)
        for place, source in enumerate(sources)
    ]
    written = map(partial(_collect, recipe), range(count), sources, collectors)
    with seeded(torch.device("cpu"), "own policy"):
        return write_sequence(plan.name, written, Path(out).expanduser())


def _simulator(source: TaskSource) -> Environment:
    if source.env is None:
        raise UsageError("A policy needs a simulator. Give each task a `task` or an `env`.")
    return source.env


def _collect(recipe: _Recipe, place: int, source: TaskSource, own: Collector) -> Written:
    env, name, entry = own.env, source.name(place), simulator_entry(source)
    rows = recipe.transitions or source.entry.transitions or usual_transitions(source.task)
    log.info("Generating data for %s.", name)
    data = roll_out(env, [partial(own.with_noise, recipe.noise)], rows, name, own.at_once)
    if references_of(source) is None:
        behaviours = partial(no_actions, env), partial(random_actions, env)
        returns = (_mean_return(own, x) for x in (*behaviours, partial(own.with_noise, 0.0)))
        if references := References.measured(*returns):
            entry["references"] = references[:2]
        else:
            log.warning(
                "%s: the policy earns no more than random actions or none, so the task gets no "
                "references.",
                name,
            )
    return entry, with_recorded_actions(data, env)


def _mean_return(own: Collector, behaviour: Behaviour) -> float:
    stream = np.random.default_rng(REFERENCE_SEED)
    returns = [
        episode_returns(own.env, behaviour(stream), start_streams([REFERENCE_SEED], span))
        for span in batches(EPISODES, own.at_once)
    ]
    return float(np.concatenate(returns).mean())

"""A user's policy as a behaviour that collects data: a function, an exported file or a run."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_orl.config.plugins import from_file, plugin_file
from cl_orl.core.history_learner import State
from cl_orl.core.policy import first_state, without_ended
from cl_orl.envs.action_bounds import to_unit_range
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import Controller, Moment
from cl_orl.errors import UsageError
from cl_orl.runs.load import Run, load_run

OwnPolicy = str | os.PathLike[str] | Run | Callable[[Array], Any]
"""A function or its `file.py:name`, a `.d3` or `.pt2` file, or a finished run or its folder."""
_EPISODES_AT_ONCE = 25


@dataclass(frozen=True)
class Collector:
    """A policy in one task.

    Args:
        begin: Makes what steers one batch of episodes, with actions in the task's own units.
        at_once: The most episodes in a batch.
    """

    env: Environment
    begin: Callable[[], Controller]
    at_once: int = _EPISODES_AT_ONCE

    def with_noise(self, noise: float, stream: np.random.Generator) -> Controller:
        """Given `noise`, this is a `Behaviour`."""
        own, size = self.begin(), self.env.action_size

        def control(now: Moment) -> Array:
            actions = np.asarray(own(now), np.float32).reshape(len(now.episodes), -1)
            if actions.shape[1] != size or not np.isfinite(actions).all():
                raise UsageError(
                    f"The policy gave the action {actions[0]}, but one of {self.env.robot} is "
                    f"{size} finite numbers."
                )
            unit = to_unit_range(actions, self.env.action_bounds).clip(-1.0, 1.0)
            noisy: Array = unit + noise * stream.standard_normal(unit.shape, np.float32)
            return noisy

        return control


def collector(policy: OwnPolicy, env: Environment, name: str, place: int) -> Collector:
    """`policy` in the task that has this simulator, name and place in its sequence."""
    if isinstance(policy, Run):
        return _of_run(policy, env, name, place)
    if callable(policy):
        return _of_function(policy, env)
    if not isinstance(policy, str | os.PathLike):
        raise UsageError(f"A policy is a function, a path or a run, and not {policy!r:.60}.")
    path = Path(plugin_file(policy) or policy).expanduser()
    if not path.exists():
        raise UsageError(f"There is no {path}. Check the path of --policy.")
    if plugin_file(policy):
        return collector(from_file(path, str(policy).rpartition(":")[2]).cls, env, name, place)
    if path.is_dir():
        return _of_run(load_run(path), env, name, place)
    if path.suffix not in _EXPORTED:
        raise UsageError(
            f"--policy takes file.py:function, a .d3 or .pt2 file, or a run's folder, not {path}."
        )
    return _EXPORTED[path.suffix](path, env)


def _of_function(act: Callable[[Array], Any], env: Environment) -> Collector:
    """It is shown one episode after another, so it may keep a state from step to step."""
    return Collector(env, lambda: lambda now: act(now.observations[0].copy()), at_once=1)


def _of_run(run: Run, env: Environment, name: str, place: int) -> Collector:
    """The run's policy for this task, as it was just after learning it."""
    if name not in run.tasks:
        raise UsageError(f"The run has no task {name}. It has {', '.join(run.tasks)}.")
    task = place if run.tasks[place : place + 1] == [name] else run.tasks.index(name)
    raw = run.raw_policy(task, after=task)
    _check_size(raw.layout.size_of(task)[0], env)
    return _stepping(raw.step, lambda count: first_state(raw.policy, count, raw.layout.device), env)


def _of_d3(path: Path, env: Environment) -> Collector:
    import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)

    from d3rlpy import load_learnable  # isort: skip

    algo: Any = load_learnable(str(path), device="cpu")
    if hasattr(algo, "as_stateful_wrapper"):
        raise UsageError(f"{path} has no target return. Export this transformer as .pt2.")
    _check_size(algo.observation_shape[0], env)
    return Collector(env, lambda: lambda now: algo.predict(now.observations))


def _of_program(path: Path, env: Environment) -> Collector:
    program = torch.export.load(path)
    act, (observations, *history) = program.module(), program.example_inputs[0]
    _check_size(observations.shape[1], env)
    if not history:
        return _stepping(lambda seen, _, state: (act(seen), state), lambda _: {}, env)

    def start(count: int) -> State:
        return {name: x[:1].repeat_interleave(count, 0) for name, x in history[1].items()}

    return _stepping(act, start, env)


_EXPORTED = {".d3": _of_d3, ".pt2": _of_program}


def _stepping(
    step: Callable[[Tensor, Tensor, State], tuple[Tensor, State]],
    start: Callable[[int], State],
    env: Environment,
) -> Collector:
    """A policy that takes observations, the last rewards and its state, and gives the next."""

    def begin() -> Controller:
        state, running = State(), np.empty(0, int)

        @torch.no_grad()
        def control(now: Moment) -> Array:
            nonlocal state, running
            if len(running) == 0:
                state = start(len(now.episodes))
            else:
                state = without_ended(state, running, now.episodes)
            running, rewards = now.episodes, torch.tensor(now.rewards, dtype=torch.float32)
            actions, state = step(torch.tensor(now.observations), rewards, state)
            return actions.numpy()

        return control

    return Collector(env, begin)


def _check_size(observations: int, env: Environment) -> None:
    if observations != env.observation_size:
        raise UsageError(
            f"The policy takes {observations} observations, but {env.robot} has "
            f"{env.observation_size}."
        )

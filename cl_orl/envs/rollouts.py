"""Whole episodes of a policy, many at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from cl_orl.envs.base import Array, Environment

T = TypeVar("T")


class Moment(NamedTuple):
    """The episodes that are still running. Only a planner looks past the observations."""

    observations: Array
    states: Array
    episodes: Array
    rewards: Array
    """What each one's last action earned, or zero at its start."""


Controller = Callable[[Moment], Array]
Stepper = Callable[[Environment, Array, Array], tuple[Array, Array, Array]]
"""Does what an environment's `step` does, given the environment, the states and the actions."""
Measures = dict[str, Array]
"""What is measured of episodes, by name, with one value for each episode."""


class Step(NamedTuple):
    """One time step of the episodes that are still running."""

    episodes: Array
    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminals: Array


def start_streams(seed: Sequence[int], episodes: range) -> list[np.random.Generator]:
    """A stream per episode, so that its start does not depend on how many others run."""
    return [np.random.default_rng([*seed, episode]) for episode in episodes]


def _own_step(env: Environment, states: Array, actions: Array) -> tuple[Array, Array, Array]:
    return env.step(states, actions)


class UntilSuccess:
    """A stepper that also ends an episode once it has succeeded, as an evaluation does."""

    solved: Array
    """Which rows of the last step succeeded."""

    def __init__(self, stepper: Stepper = _own_step) -> None:
        self._stepper = stepper

    def __call__(
        self, env: Environment, states: Array, actions: Array
    ) -> tuple[Array, Array, Array]:
        after, rewards, ended = self._stepper(env, states, actions)
        self.solved = env.succeeded(after)
        return after, rewards, ended | self.solved


def play(
    env: Environment,
    policy: Controller,
    starts: Sequence[np.random.Generator],
    stepper: Stepper = _own_step,
) -> Iterator[Step]:
    """Run one episode per start stream, in lockstep, to its end or the time limit."""
    states = env.reset(starts)
    observations = env.observe(states)
    episodes, rewards = np.arange(len(starts)), np.zeros(len(starts))
    for _ in range(env.horizon):
        actions = policy(Moment(observations, states, episodes, rewards)).clip(-1.0, 1.0)
        states, rewards, ended = stepper(env, states, actions)
        successors = env.observe(states)
        some_ended = ended.any()
        terminals = ended & ~env.truncated(states) if some_ended else ended
        yield Step(episodes, observations, actions, rewards, successors, terminals)
        observations = successors
        if some_ended:
            alive = ~ended
            if not alive.any():
                return
            states, observations, episodes = states[alive], successors[alive], episodes[alive]
            rewards = rewards[alive]


def episode_measures(
    env: Environment,
    policy: Controller,
    starts: Sequence[np.random.Generator],
    stepper: Stepper = _own_step,
) -> Measures:
    """Each episode's undiscounted `return`, its `length` in steps, and any `success`: 0 or 1."""
    (returns, lengths, successes), until = np.zeros((3, len(starts))), UntilSuccess(stepper)
    for step in play(env, policy, starts, until if env.scores_success else stepper):
        returns[step.episodes] += step.rewards
        lengths[step.episodes] += 1
        if env.scores_success:
            successes[step.episodes] = until.solved
    measures = {"return": returns, "length": lengths}
    return measures | {"success": successes} if env.scores_success else measures


def episode_returns(
    env: Environment, policy: Controller, starts: Sequence[np.random.Generator]
) -> Array:
    """The undiscounted return of each episode."""
    return episode_measures(env, policy, starts)["return"]


def batches(episodes: int, largest: int) -> list[range]:
    """Split episodes into near-equal batches. The split never depends on the machine."""
    count = -(-episodes // largest)
    return [range(episodes * i // count, episodes * (i + 1) // count) for i in range(count)]


def usable_cores() -> int:
    """The cores that this process may run on, which a cluster's scheduler may limit."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(jobs: Sequence[Callable[[], T]], threads: int) -> list[T]:
    """Run rollouts side by side, and return their results in order."""
    if threads == 1:
        return [job() for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda job: job(), jobs))

"""Questions that a few steps of its environment can answer about a recording."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np

from cl_orl.data.rows import Rows
from cl_orl.data.steps import roughness, sample
from cl_orl.envs.action_bounds import to_unit_range
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import Step, play, start_streams
from cl_orl.host_randomness import HostStates

_REPLAYED = 16
_STARTS = 3


@contextmanager
def _probing() -> Iterator[None]:
    """An environment may draw on the global generators, and a probe must leave them alone."""
    with HostStates().left_for(seed=0):
        yield


def random_steps(env: Environment, episodes: int, length: int) -> Step:
    """The first steps of some episodes of random actions."""
    stream = np.random.default_rng(0)
    with _probing():
        steps = play(
            env,
            lambda now: stream.uniform(-1, 1, (len(now.episodes), env.action_size)),
            start_streams([0], range(episodes)),
        )
        return Step(*map(np.concatenate, zip(*islice(steps, length), strict=True)))


def moves_smoothly(env: Environment) -> bool:
    steps = random_steps(env, 8, 50)
    return bool((roughness(steps.observations, steps.next_observations) < 0.5).any())


def ends_at_once(env: Environment) -> bool:
    """Whether most episodes are one step long, as a bandit's are."""
    return len(random_steps(env, 8, 2).episodes) < 12


def terminates(env: Environment, rows: Rows, lasts: Array, length: int) -> bool | None:
    """Whether episodes truly terminate at these rows, or None if the environment cannot tell.

    The first of them has this `length`. Its actions are played again, which finds a task that
    always ends at one step, such as a day of trading.
    """
    actions = iter(_unit_actions(env, rows, np.arange(lasts[0] + 1 - length, lasts[0] + 1)))
    with _probing():
        starts = start_streams([0], range(_STARTS))
        steps = play(env, lambda now: np.tile(next(actions), (len(now.episodes), 1)), starts)
        terminals = [step.terminals.sum() for step in islice(steps, length)]
    if len(terminals) == length and terminals[-1] > _STARTS / 2:
        return True
    replayed = _replay(env, rows, sample(lasts, _REPLAYED))
    return None if replayed is None else bool(replayed[1].mean() >= 0.5)


def successors_lie_elsewhere(env: Environment, rows: Rows) -> bool:
    """Whether the true successors of some rows are in the file, but not in the next row."""
    at = sample(np.flatnonzero(~rows.flagged[:-1]), _REPLAYED)
    if (replayed := _replay(env, rows, at)) is None:
        return False
    seen, successors = rows.observations, replayed[0]
    spread = seen[sample(np.arange(len(seen)))].std(0) + 1e-6
    step, error = (
        np.abs((other - successors) / spread).sum(1) for other in (seen[at], seen[at + 1])
    )
    # Other physics would miss the next row too, but by less than a whole step or two.
    misses, found = successors[error > 2 * step], 0
    for successor in misses if len(misses) > len(at) / 2 else ():
        near = seen[np.abs(seen[:, 0] - successor[0]) <= spread[0] / 1000]
        found += (np.abs(near - successor) <= spread / 1000).all(1).any()
    return bool(found > len(at) / 2)


def _replay(env: Environment, rows: Rows, at: Array) -> tuple[Array, Array] | None:
    """The successors and terminals that the environment gives for these rows, if it can."""
    with _probing():
        if (states := env.restore(rows.observations[at])) is None:
            return None
        states, _, ended = env.step(states, _unit_actions(env, rows, at))
        return env.observe(states), ended & ~env.truncated(states)


def _unit_actions(env: Environment, rows: Rows, at: Array) -> Array:
    return to_unit_range(rows.actions[at], env.action_bounds).clip(-1.0, 1.0)

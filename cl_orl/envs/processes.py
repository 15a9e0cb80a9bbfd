"""Sharing the steps of an environment that is written in Python among several processes."""

import signal
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import batches

T = TypeVar("T")
_IDLE_SECONDS = 60
"""A helper leaves after so long without work, even if its run was killed."""


def on_cores(env: Environment, cores: int) -> Environment:
    """An environment that gives the same numbers. If it `holds_gil`, it takes so many cores."""
    return _Shared(env, cores) if env.holds_gil and cores > 1 else env


class _Shared(Environment):
    """This process takes the last rows of each call, and helper processes take the others."""

    def __init__(self, env: Environment, cores: int) -> None:
        self._env, self._cores = env, cores
        self.observation_size, self.action_size = env.observation_size, env.action_size
        self.horizon, self.scores_success = env.horizon, env.scores_success

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        return np.concatenate(self._in_parts(self._env.reset, streams))

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        parts = self._in_parts(self._env.step, states, actions)
        after, rewards, ended = map(np.concatenate, zip(*parts, strict=True))
        return after, rewards, ended

    def observe(self, states: Array) -> Array:
        return self._env.observe(states)

    def truncated(self, states: Array) -> Array:
        return self._env.truncated(states)

    def succeeded(self, states: Array) -> Array:
        return self._env.succeeded(states)

    def _in_parts(self, work: Callable[..., T], *columns: Any) -> list[T]:
        rows = len(columns[0])
        *others, own = (
            [column[span.start : span.stop] for column in columns]
            for span in batches(rows, max(2, -(-rows // self._cores)))
        )
        waiting = [_helpers(self._cores - 1).submit(work, *part) for part in others]
        last = work(*own)
        return [*(other.result() for other in waiting), last]


@cache
def _helpers(count: int) -> Executor:
    """Unlike those of `multiprocessing`, loky's processes do not run the user's script again."""
    # Ctrl-C reaches them too, and the run needs them until it has saved its checkpoint.
    helpers: Executor = ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=_ignore_stop_requests,
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    return helpers


def _ignore_stop_requests() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

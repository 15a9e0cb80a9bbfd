"""Sharing the steps of an environment that is written in Python among several processes."""

import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import current_process
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any, TypeVar

import numpy as np
from joblib.externals.loky.backend import get_context

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import batches
from cl_orl.errors import SimulatorError

T = TypeVar("T")
_idle: list[Connection] = []
"""The pipes to the helper processes that have no work. A helper leaves when its pipe is closed."""
_starting = threading.Lock()


def on_cores(env: Environment, cores: int) -> Environment:
    """An environment that gives the same numbers. If it `holds_gil`, it takes so many cores."""
    return _Shared(env, cores) if env.holds_gil and cores > 1 else env


class _Shared(Environment):
    """An environment whose resets and steps are done `in_parts`."""

    def __init__(self, env: Environment, cores: int) -> None:
        self._env, self._cores = env, cores
        self.observation_size, self.action_size = env.observation_size, env.action_size
        self.horizon, self.scores_success = env.horizon, env.scores_success

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        return np.concatenate(in_parts(self._env.reset, self._cores, streams))

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        parts = in_parts(self._env.step, self._cores, states, actions)
        after, rewards, ended = map(np.concatenate, zip(*parts, strict=True))
        return after, rewards, ended

    def observe(self, states: Array) -> Array:
        return self._env.observe(states)

    def truncated(self, states: Array) -> Array:
        return self._env.truncated(states)

    def succeeded(self, states: Array) -> Array:
        return self._env.succeeded(states)


def in_parts(work: Callable[..., T], cores: int, *columns: Any) -> list[T]:
    """Cut the columns into a part for each core, and return what `work` gives for each part.

    This process takes the last part. An executor would need threads here, which would wait for
    the GIL about as long as a step takes.
    """
    rows = len(columns[0])
    cores = 1 if current_process().daemon else cores  # A Dask worker may start no process.
    *others, own = (
        [column[span.start : span.stop] for column in columns]
        for span in batches(rows, -(-rows // cores))
    )
    helpers = [_helper() for _ in others]
    try:
        for helper, part in zip(helpers, others, strict=True):
            helper.send((work, part))
        last = work(*own)
        answers = [helper.recv() for helper in helpers]
    except (EOFError, ConnectionError):
        raise SimulatorError("A process that helps to step the simulator was killed.") from None
    else:
        _idle.extend(helpers)
        helpers = []
    finally:
        for helper in helpers:  # Their answers would be taken for those to the next question.
            helper.close()
    for error in (answer for answer in answers if isinstance(answer, Exception)):
        raise error
    return [*answers, last]


def _helper() -> Connection:
    with _starting:
        if _idle:
            return _idle.pop()
        # Unlike those of `multiprocessing`, loky's processes do not run the user's script again.
        context = get_context("loky")
        ours, theirs = context.Pipe()
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        process = context.Process(target=_serve, args=(theirs,), daemon=True, env=one_thread)
        process.start()
        theirs.close()
        Finalize(None, ours.close, exitpriority=0)  # Before Python waits for it, as it exits.
        return ours  # type: ignore[no-any-return]


def _serve(pipe: Connection) -> None:
    # These often reach a helper too, and the run needs it until the checkpoint is saved.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while True:
            work, columns = pipe.recv()
            try:
                answer = work(*columns)
            except Exception as error:
                answer = error
            pipe.send(answer)

"""Sharing one evaluation among several threads, in ways that change no number."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import Stepper, batches, in_threads

T = TypeVar("T")


def with_shared_physics(
    jobs: Sequence[Callable[[Stepper], T]], threads: int, *, side_by_side: bool
) -> list[T]:
    """Run these batches of episodes, and return their results in order.

    If they may run `side_by_side`, each takes a thread, which is the cheapest way to share the
    work. Threads that have no batch take some rows of the others' steps. For that, each job is
    given the function with which to step its environment.
    """
    at_once, unfinished = threads if side_by_side else 1, set(range(len(jobs)))

    def step(env: Environment, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        share = threads // min(at_once, len(unfinished))
        pieces = min(share, len(states) // env.rows_per_thread) if env.rows_per_thread else 1
        if pieces <= 1:
            return env.step(states, actions)
        own, *rest = (
            slice(x.start, x.stop) for x in batches(len(states), -(-len(states) // pieces))
        )
        others = [pool.submit(env.step, states[rows], actions[rows]) for rows in rest]
        parts = [env.step(states[own], actions[own]), *(other.result() for other in others)]
        after, rewards, ended = map(np.concatenate, zip(*parts, strict=True))
        return after, rewards, ended

    def run(number: int) -> T:
        try:
            return jobs[number](step)
        finally:
            unfinished.remove(number)

    with ThreadPoolExecutor(max(1, threads - 1)) as pool:
        return in_threads([partial(run, number) for number in range(len(jobs))], at_once)

"""Scoring policies by rollouts in their tasks' simulators."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from cl_orl.algos.learner import Learner
from cl_orl.engine.inputs import Scaler, to_inputs
from cl_orl.engine.placement import torch_threads
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import Moment, batches, episode_returns, in_threads, start_streams
from cl_orl.errors import DivergedError
from cl_orl.randomness import derive_seed, named_stream, seeded

_EPISODES_AT_ONCE = 25
Turn = AbstractContextManager[Any]


@dataclass(frozen=True)
class Evaluator:
    """Meets every policy with the same start states, which only the seed decides."""

    envs: Sequence[Environment | None]
    scaler: Scaler
    seed: int
    threads: int

    def mean_returns(self, policies: Sequence[Learner[Any]], episodes: int) -> list[float | None]:
        """The mean return of `policies[j]` on task j, or None if that has no simulator."""
        envs = {task: env for task, env in enumerate(self.envs) if env is not None}
        # Threads overlap one's physics with another's policy. Policies take turns, since
        # they would only fight over the GIL, unless their passes are long enough to release it.
        turn: Turn = nullcontext() if policies[0].acts_slowly else threading.Lock()
        spans = batches(episodes, _EPISODES_AT_ONCE)
        jobs = [
            partial(self._returns, env, policies[task], task, numbers, turn)
            for task, env in envs.items()
            for numbers in spans
        ]
        threads = self.threads if all(env.thread_safe for env in envs.values()) else 1
        # An environment that draws on the global generators must not disturb training.
        with torch_threads(1), seeded(policies[0].layout.device, self.seed, "environments"):
            returns = iter(in_threads(jobs, threads))
        means = {
            task: float(np.concatenate([next(returns) for _ in spans]).mean()) for task in envs
        }
        if not np.isfinite(list(means.values())).all():
            raise DivergedError("A simulator gave a reward that is not finite")
        return [means.get(task) for task in range(len(policies))]

    def _returns(
        self,
        env: Environment,
        learner: Learner[Any],
        task: int,
        numbers: range,
        turn: Turn,
    ) -> Array:
        noise = named_stream(learner.layout.device, self.seed, "evaluation noise", numbers.start)

        def policy(now: Moment) -> Array:
            with turn:
                inputs = to_inputs(now.observations, self.scaler, learner.layout)
                actions = learner.act(inputs, task, noise).cpu().numpy()[:, : env.action_size]
            if not np.isfinite(actions).all():
                raise DivergedError(f"The policy of task {task} gave an action that is not finite")
            return actions

        starts = start_streams([derive_seed(self.seed, "evaluation starts")], numbers)
        with torch.no_grad():
            return episode_returns(env, policy, starts)

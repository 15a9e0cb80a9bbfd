"""Scoring policies by rollouts in their tasks' simulators."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from d3rlpy.preprocessing import ObservationScaler

from cl_orl.algos.learner import Learner
from cl_orl.engine.placement import torch_threads
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import batches, episode_returns, in_threads, start_streams
from cl_orl.errors import DivergedError
from cl_orl.randomness import derive_seed

_EPISODES_AT_ONCE = 25


@dataclass(frozen=True)
class Evaluator:
    """Meets every policy with the same start states, which only the seed decides."""

    envs: Sequence[Environment]
    scaler: ObservationScaler
    episodes: int
    seed: int
    threads: int

    def mean_returns(self, policies: Sequence[Learner[Any]]) -> list[float]:
        """The mean return of `policies[j]` on task j."""
        # Threads overlap one's physics with another's policy. Policies take turns, since
        # they would only fight over the GIL.
        turn = threading.Lock()
        jobs = [
            partial(self._returns, policy, task, numbers, turn)
            for task, policy in enumerate(policies)
            for numbers in batches(self.episodes, _EPISODES_AT_ONCE)
        ]
        with torch_threads(1):
            returns = np.concatenate(in_threads(jobs, self.threads))
        return [float(mean) for mean in returns.reshape(len(policies), -1).mean(1)]

    def _returns(
        self, learner: Learner[Any], task: int, numbers: range, turn: threading.Lock
    ) -> Array:
        device = learner.layout.device
        noise = torch.Generator(device)
        noise.manual_seed(derive_seed(self.seed, "evaluation noise", numbers.start))

        def policy(observations: Array) -> Array:
            with turn:
                inputs = torch.from_numpy(self.scaler.transform_numpy(observations)).to(device)
                actions = learner.act(inputs, task, noise).cpu().numpy()
            if not np.isfinite(actions).all():
                raise DivergedError(f"The policy of task {task} gave an action that is not finite")
            return actions

        starts = start_streams([derive_seed(self.seed, "evaluation starts")], numbers)
        with torch.no_grad():
            return episode_returns(self.envs[task], policy, starts)

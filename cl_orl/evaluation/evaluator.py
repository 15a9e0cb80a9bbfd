"""Scoring policies by rollouts in their tasks' simulators."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.core.speed import speed_hints
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import (
    Controller,
    Moment,
    batches,
    episode_returns,
    in_threads,
    play,
    start_streams,
)
from cl_orl.errors import DivergedError
from cl_orl.randomness import derive_seed, named_stream, seeded
from cl_orl.strategies.base.capabilities import is_capturable
from cl_orl.training.capture import thread_sharing
from cl_orl.training.capture.repeater import Repeater, capture_is_enabled
from cl_orl.training.checkpoint.policy_files import fingerprint
from cl_orl.training.devices import torch_threads
from cl_orl.training.inputs import Scaler, to_inputs

_EPISODES_AT_ONCE = 25
Turn = AbstractContextManager[Any]


@dataclass(frozen=True)
class Evaluator:
    """Meets every policy with the same start states, which only the seed decides."""

    envs: Sequence[Environment | None]
    scaler: Scaler
    seed: int
    threads: int

    def mean_returns(
        self, policies: Sequence[Learner[Any] | None], episodes: int
    ) -> list[float | None]:
        """The mean return of `policies[j]` on task j, or None without a policy or a simulator."""
        given = {task: policy for task, policy in enumerate(policies) if policy is not None}
        returns = self.returns(given, episodes) if given else {}
        return [float(returns[j].mean()) if j in returns else None for j in range(len(policies))]

    def returns(self, policies: Mapping[int, Learner[Any]], episodes: int) -> dict[int, Array]:
        """Each episode's return, for those of these tasks that have a simulator."""
        envs = {task: env for task in policies if (env := self.envs[task]) is not None}
        some = next(iter(policies.values()))
        # Threads overlap one's physics with another's policy. Policies take turns, since
        # they would only fight over the GIL, unless their passes are long enough to release it.
        turn: Turn = nullcontext() if speed_hints(some).acts_slowly else threading.Lock()
        spans, captures = batches(episodes, _EPISODES_AT_ONCE), _captures(some)

        def job(task: int, span: range) -> Array:
            with self._policy(envs[task], policies[task], task, span, turn, captures) as policy:
                return episode_returns(envs[task], policy, self._starts(span))

        jobs = [partial(job, task, span) for task in envs for span in spans]
        self_contained = all(env.thread_safe for env in envs.values())
        threads = self.threads if self_contained and not captures else 1
        thread_sharing.wait_for(
            some.layout.device
        )  # Other threads launch their kernels on another stream.
        with self._apart(some), thread_sharing.aside() if self_contained else nullcontext():
            parts = iter(in_threads(jobs, threads))
        returns = {task: np.concatenate([next(parts) for _ in spans]) for task in envs}
        if not all(np.isfinite(own).all() for own in returns.values()):
            raise DivergedError("A simulator gave a reward that is not finite")
        return returns

    def watch(
        self, learner: Learner[Any], task: int, episodes: int, see: Callable[[Any], None]
    ) -> float:
        """Show `see` each state of the first of so many episodes, and give that one's return.

        The others of its batch run too: rounding and a sampler's noise depend on them.
        """
        env, span = self.envs[task], batches(episodes, _EPISODES_AT_ONCE)[0]
        assert env is not None
        acting = self._policy(env, learner, task, span, nullcontext(), _captures(learner))
        total = 0.0

        def watched(now: Moment) -> Array:
            if now.episodes[0] == 0:
                see(now.states[0])
            return policy(now)

        with self._apart(learner), acting as policy:
            for step in play(env, watched, self._starts(span)):
                if step.episodes[0] != 0:
                    break
                total += float(step.rewards[0])
        return total

    @contextmanager
    def _apart(self, learner: Learner[Any]) -> Iterator[None]:
        """An environment that draws on the global generators must not disturb training."""
        with torch_threads(1), seeded(learner.layout.device, self.seed, "environments"):
            yield

    def _starts(self, numbers: range) -> list[np.random.Generator]:
        return start_streams([derive_seed(self.seed, "evaluation starts")], numbers)

    @contextmanager
    def _policy(
        self,
        env: Environment,
        learner: Learner[Any],
        task: int,
        numbers: range,
        turn: Turn,
        captures: bool,
    ) -> Iterator[Controller]:
        device = learner.layout.device
        noise = named_stream(device, self.seed, "evaluation noise", numbers.start)
        repeater = Repeater("Actions", device, records=captures, reads=[learner])
        kept = torch.empty(len(numbers), learner.layout.observation_size, device=device)

        def act(inputs: Tensor) -> Tensor:
            if not repeater.records or len(inputs) < len(kept):  # Some episodes have ended.
                return learner.act(inputs, task, noise)
            kept.copy_(inputs)
            return repeater.run("act", lambda: learner.act(kept, task, noise))

        def policy(now: Moment) -> Array:
            with turn, torch.no_grad():
                inputs = to_inputs(now.observations, self.scaler, learner.layout)
                actions = act(inputs).cpu().numpy()[:, : env.action_size]
            if not np.isfinite(actions).all():
                raise DivergedError(f"The policy of task {task} gave an action that is not finite")
            return actions

        yield policy
        with torch.no_grad():
            repeater.check()


class Scorer:
    """Mean returns, for a run that evaluates again and again. No episode is played twice.

    A strategy with a policy for each task changes only one of them at a time.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._known = evaluator, dict[tuple[int, int], tuple[str, float | None]]()

    def mean_returns(self, policies: Sequence[Learner[Any]], episodes: int) -> list[float | None]:
        if not all(env is None or env.thread_safe for env in self._evaluator.envs):
            # It may draw on the global generators, and so depend on which others are played.
            self._known.clear()
        names = {
            policy: fingerprint(network.weights for network in policy.networks.values())
            for policy in dict.fromkeys(policies)
        }
        changed = [
            None if self._known.get((task, episodes), ("",))[0] == names[policy] else policy
            for task, policy in enumerate(policies)
        ]
        for task, mean in enumerate(self._evaluator.mean_returns(changed, episodes)):
            if changed[task] is not None:
                self._known[task, episodes] = names[policies[task]], mean
        return [self._known[task, episodes][1] for task in range(len(policies))]


def _captures(learner: Learner[Any]) -> bool:
    """Whether to capture `act`. A process makes one graph at a time, so then threads are out."""
    on_gpu = learner.layout.device.type == "cuda"
    return (
        on_gpu
        and capture_is_enabled()
        and speed_hints(learner).acts_in_steps
        and is_capturable(type(learner))
    )

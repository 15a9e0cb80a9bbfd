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

from cl_orl.core.history_learner import HistoryLearner, State
from cl_orl.core.policy import BorrowedPolicy, LearnerPolicy, Policy, first_state, without_ended
from cl_orl.core.speed import speed_hints
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.processes import on_cores
from cl_orl.envs.rollouts import (
    Controller,
    Measures,
    Moment,
    Stepper,
    UntilSuccess,
    batches,
    episode_measures,
    play,
    start_streams,
)
from cl_orl.envs.threads import with_shared_physics
from cl_orl.errors import DivergedError
from cl_orl.kernels.launch import kernels_off, kernels_on
from cl_orl.nets.layout import Layout
from cl_orl.randomness import derive_seed, named_stream, seeded
from cl_orl.strategies.base.capabilities import is_built_in, is_capturable
from cl_orl.training.capture import thread_sharing
from cl_orl.training.capture.repeater import Repeater, capture_is_enabled
from cl_orl.training.devices import cpu_threads
from cl_orl.training.inputs import Scaler, to_inputs

_EPISODES_AT_ONCE = 25
_LEARNERS_OWN = (LearnerPolicy, BorrowedPolicy)
Means = dict[str, float]
"""The mean of each measure over some episodes, by name."""
Turn = AbstractContextManager[Any]


@dataclass(frozen=True)
class Evaluator:
    """Plays policies in their simulators, from start states that only the seed decides.

    Args:
        envs: Each task's simulator, or None.
        layout: The sizes and the device of the policies' inputs.
        scalers: What normalises each task's observations.
        threads: How many threads share the work. It changes no return.
    """

    envs: Sequence[Environment | None]
    layout: Layout
    scalers: Sequence[Scaler]
    seed: int
    threads: int

    def means(self, policies: Sequence[Policy | None], episodes: int) -> list[Means | None]:
        """The mean measures of `policies[j]` on task j, or None without a policy or a simulator."""
        given = {task: policy for task, policy in enumerate(policies) if policy is not None}
        found = self.measures(given, episodes) if given else {}
        means = {j: {name: float(x.mean()) for name, x in own.items()} for j, own in found.items()}
        return [means.get(task) for task in range(len(policies))]

    def measures(self, policies: Mapping[int, Policy], episodes: int) -> dict[int, Measures]:
        """Each episode's measures, for those of these tasks that have a simulator."""
        envs = {task: env for task in policies if (env := self.envs[task]) is not None}
        # Threads overlap one's physics with another's policy. Policies take turns, since
        # they would only fight over the GIL, unless their passes are long enough to release it.
        slow = all(
            isinstance(x, LearnerPolicy) and x.speed_hints.acts_slowly for x in policies.values()
        )
        turn: Turn = nullcontext() if slow else threading.Lock()
        spans, captures = (
            batches(episodes, _EPISODES_AT_ONCE),
            all(map(_captures, policies.values())),
        )

        def job(task: int, span: range, stepper: Stepper) -> Measures:
            torch.init_num_threads()  # In a new thread, MKL would otherwise take every core.
            with self._acting(envs[task], policies[task], task, span, turn, captures) as acting:
                env = on_cores(envs[task], self.threads)
                return episode_measures(env, acting, self._starts(span), stepper)

        jobs = [partial(job, task, span) for task in envs for span in spans]
        self_contained = all(env.thread_safe for env in envs.values())
        # A user's own policy may draw on the global generators, whose order threads would mix.
        is_isolated = self_contained and all(
            isinstance(x, LearnerPolicy) for x in policies.values()
        )
        # Other threads launch their kernels on another stream.
        thread_sharing.wait_for(self.layout.device)
        with (
            self._apart(),
            thread_sharing.aside() if is_isolated else nullcontext(),
        ):
            # A process makes one CUDA graph at a time.
            side_by_side = is_isolated and not (captures and self.layout.device.type == "cuda")
            side_by_side = side_by_side and not any(env.holds_gil for env in envs.values())
            parts = iter(with_shared_physics(jobs, self.threads, side_by_side=side_by_side))
        found = {task: _joined([next(parts) for _ in spans]) for task in envs}
        if not all(np.isfinite(own["return"]).all() for own in found.values()):
            raise DivergedError("A simulator gave a reward that is not finite")
        return found

    def watch(self, policy: Policy, task: int, episodes: int, see: Callable[[Any], None]) -> float:
        """Show `see` each state of the first of so many episodes, and give that one's return.

        The others of its batch run too: rounding and a sampler's noise depend on them.
        """
        env, span = self.envs[task], batches(episodes, _EPISODES_AT_ONCE)[0]
        assert env is not None
        acting = self._acting(env, policy, task, span, nullcontext(), _captures(policy))
        total = 0.0

        def watched(now: Moment) -> Array:
            if now.episodes[0] == 0:
                see(now.states[0])
            return control(now)

        with self._apart(), acting as control:
            for step in play(
                on_cores(env, self.threads), watched, self._starts(span), UntilSuccess()
            ):
                if step.episodes[0] != 0:
                    break
                total += float(step.rewards[0])
        return total

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """An environment that draws on the global generators must not disturb training."""
        with cpu_threads(1), seeded(self.layout.device, self.seed, "environments"):
            yield

    def _starts(self, numbers: range) -> list[np.random.Generator]:
        return start_streams([derive_seed(self.seed, "evaluation starts")], numbers)

    @contextmanager
    def _acting(
        self,
        env: Environment,
        policy: Policy,
        task: int,
        numbers: range,
        turn: Turn,
        captures: bool,
    ) -> Iterator[Controller]:
        """What steers one batch of episodes with the policy, and carries the policy's state."""
        device = self.layout.device
        noise = named_stream(device, self.seed, "evaluation noise", numbers.start)
        # Only a user's learner might change as it acts, so the repeater need watch no other.
        learners = [policy.learner] if isinstance(policy, LearnerPolicy) else []
        reads = [learner for learner in learners if not is_built_in(learner)]
        repeater = Repeater("Actions", device, records=captures, reads=reads)
        kept = torch.empty(len(numbers), self.layout.observation_size, device=device)
        kept_rewards, running = torch.zeros(len(numbers), device=device), np.arange(len(numbers))
        with torch.no_grad():
            state = _rollout_state(policy, len(numbers), device)

        @torch.no_grad()
        def with_state(inputs: Tensor, now: Moment) -> Tensor:
            nonlocal state, running
            state, running = without_ended(state, running, now.episodes), now.episodes
            rewards = torch.as_tensor(now.rewards, dtype=torch.float32, device=device)
            actions, state = policy.act(inputs, rewards, state, noise)
            return actions

        def in_fixed_shape(inputs: Tensor, now: Moment) -> Tensor:
            """Act on a row for every episode, even one that has ended, so one recording serves."""
            if state:
                rewards = np.zeros(len(numbers), np.float32)
                rewards[now.episodes] = now.rewards
                kept_rewards.copy_(torch.from_numpy(rewards))
            if len(now.episodes) == len(numbers):
                kept.copy_(inputs)
                return repeater.run("act", on_kept_rows)
            rows = torch.as_tensor(now.episodes, device=device)
            kept.index_copy_(0, rows, inputs)
            return repeater.run("act", on_kept_rows).index_select(0, rows)

        @torch.no_grad()
        def on_kept_rows() -> Tensor:
            actions, following = policy.act(kept, kept_rewards, state, noise)
            for name, tensor in state.items():
                tensor.copy_(following[name])
            return actions

        # A learner's own policy keeps its shapes, and reads the rewards only if it has a state.
        act = in_fixed_shape if type(policy) in _LEARNERS_OWN else with_state

        def control(now: Moment) -> Array:
            with turn:
                inputs = to_inputs(now.observations, self.scalers[task], self.layout)
                actions = act(inputs, now).cpu().numpy()[:, : env.action_size]
            if not np.isfinite(actions).all():
                raise DivergedError(f"The policy of task {task} gave an action that is not finite")
            return actions

        # One pass over so few rows gains nothing from the kernels.
        with kernels_on(1) if speed_hints(policy).acts_slowly else kernels_off():
            yield control
            repeater.check()


def _rollout_state(policy: Policy, episodes: int, device: torch.device) -> State:
    """The first state. A built-in learner's may be a cache, which a subclass would not fill."""
    learner = vars(policy)["learner"] if type(policy) in _LEARNERS_OWN else None
    if isinstance(learner, HistoryLearner) and is_built_in(learner):
        return learner.rollout_start(episodes)
    return first_state(policy, episodes, device)


def _joined(parts: Sequence[Measures]) -> Measures:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _captures(policy: Policy) -> bool:
    """Whether to capture `act`. A CPU does so for built-in learners, and a GPU for samplers."""
    if not isinstance(policy, LearnerPolicy) or type(policy) not in _LEARNERS_OWN:
        return False
    learner, on_cpu = policy.learner, policy.learner.layout.device.type == "cpu"
    return (
        (is_built_in(learner) if on_cpu else policy.speed_hints.acts_in_steps)
        and capture_is_enabled()
        and is_capturable(type(learner))
        and all(x.adapter is None or is_built_in(x.adapter) for x in learner.networks.values())
    )

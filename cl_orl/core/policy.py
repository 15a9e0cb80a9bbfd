"""A policy: all that scoring, saving and export know of what was learned."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cl_orl.core.contents import contents
from cl_orl.core.history_learner import HistoryLearner, State
from cl_orl.core.learner import Learner
from cl_orl.core.speed import SpeedHints, speed_hints


class Policy(ABC):
    """Acts on one task, in a batch of episodes at once. It may remember what it has seen.

    A strategy's `policy` hook can return one in place of a learner, for a router or an ensemble,
    say. It is saved with all its attributes, which may be anything that a strategy can keep.
    """

    def start(self, episodes: int) -> State:
        """Return the state at the start of so many `episodes`. By default it is empty."""
        return {}

    @abstractmethod
    def act(
        self, observations: Tensor, rewards: Tensor, state: State, stream: torch.Generator | None
    ) -> tuple[Tensor, State]:
        """Choose an action in each running episode, and return the actions and the next state.

        Args:
            observations: Normalised as the learner sees them: [episodes, size].
            rewards: What each episode's last action earned, or zero at its start: [episodes].
            state: From `start` or the last call, without the rows of episodes that have ended.
            stream: The generator to draw any noise from.
        """

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor that the actions depend on: by default, all that the attributes hold."""
        return {path: x for path, x in contents(self) if isinstance(x, Tensor)}


def first_state(policy: Policy, episodes: int, device: torch.device) -> State:
    """The state from `policy.start`, which is not told the device that the policy acts on."""
    return {name: x.to(device) for name, x in policy.start(episodes).items()}


def without_ended(state: State, earlier: NDArray[Any], running: NDArray[Any]) -> State:
    """A state with a row for each `earlier` episode, cut down to those that are still `running`."""
    if len(running) == len(earlier):
        return state
    alive = torch.as_tensor(np.isin(earlier, running))
    return {name: x[alive] for name, x in state.items()}


class LearnerPolicy(Policy):
    """A learner's own way of acting on one task."""

    def __init__(self, learner: Learner[Any], task: int) -> None:
        self.learner, self.task = learner, task

    @property
    def speed_hints(self) -> SpeedHints:
        return speed_hints(self.learner)

    def start(self, episodes: int) -> State:
        return self.learner.start(episodes) if isinstance(self.learner, HistoryLearner) else {}

    def act(
        self, observations: Tensor, rewards: Tensor, state: State, stream: torch.Generator | None
    ) -> tuple[Tensor, State]:
        if isinstance(self.learner, HistoryLearner):
            return self.learner.step(observations, rewards, state, self.task, stream)
        return self.learner.act(observations, self.task, stream), state


class BorrowedPolicy(LearnerPolicy):
    """A learner's way of acting on one task, used on another."""

"""The base of the learners whose actions depend on what has happened in the episode."""

from abc import abstractmethod
from typing import TypeVar

import torch
from d3rlpy.base import LearnableConfig
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.nets.layout import Tasks

Config = TypeVar("Config", bound=LearnableConfig)
State = dict[str, Tensor]
"""What a policy remembers within its episodes. Each tensor has one row for each episode."""


class HistoryLearner(Learner[Config]):
    """A learner that acts on its episode's past. It writes `start` and `step` in place of `act`."""

    capturable = True

    @abstractmethod
    def start(self, episodes: int) -> State:
        """Return the state at the start of so many `episodes`, on any task."""

    @abstractmethod
    def step(
        self,
        observations: Tensor,
        rewards: Tensor,
        state: State,
        task: Tasks,
        stream: torch.Generator | None,
    ) -> tuple[Tensor, State]:
        """Return the actions and the next state, whose tensors keep their shapes.

        Args:
            observations: Normalised observations: [episodes, size].
            rewards: What each episode's last action earned, or zero at its start: [episodes].
            state: From `start` or the last call.
            task: The task to act on.
            stream: The generator to draw any noise from.
        """

    def rollout_start(self, episodes: int) -> State:
        """Return the first state of an evaluation's `episodes`. It may add a cache for `step`."""
        return self.start(episodes)

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        """Return the actions for episodes that begin now.

        `observations`, `task` and `stream` are as in `Learner.act`.
        """
        count = observations.shape[0]
        rewards, tasks = observations.new_zeros(count), self.layout.tasks_of(task, count)
        return self.step(observations, rewards, self.start(count), tasks, stream)[0]

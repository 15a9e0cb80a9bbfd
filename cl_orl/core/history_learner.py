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
        """The state at the start of this many episodes, on any task."""

    @abstractmethod
    def step(
        self,
        observations: Tensor,
        rewards: Tensor,
        state: State,
        task: Tasks,
        stream: torch.Generator | None,
    ) -> tuple[Tensor, State]:
        """The actions and the next state, as from `Policy.act`. No tensor changes its shape."""

    def rollout_start(self, episodes: int) -> State:
        """The state that an evaluation starts from. It may hold a cache that `step` then uses."""
        return self.start(episodes)

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        """The actions that it would take if an episode began with these observations."""
        count = observations.shape[0]
        rewards, tasks = observations.new_zeros(count), self.layout.tasks_of(task, count)
        return self.step(observations, rewards, self.start(count), tasks, stream)[0]

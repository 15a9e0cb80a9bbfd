"""Selectors that keep the rows, or the episodes, with the highest or the lowest score."""

from abc import abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor

from cl_orl.core.episodes import episode_lengths
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector
from cl_orl.strategies.selectors.modelled import Modelled
from cl_orl.strategies.selectors.values import critic_of, implied_rewards

_ROWS_AT_ONCE = 2048


class Ranked(Selector):
    """A selector that keeps the rows, or the whole episodes, with the best `scores`."""

    keep: Literal["max", "min"] = "max"
    """Whether the highest scores are best, or the lowest."""
    by: Literal["row", "end", "mean"] = "row"
    """Rank single rows, or episodes by their last row's score or by their mean score."""

    @abstractmethod
    def scores(self, task: Task, learner: Learner[Any]) -> Tensor:
        """Return one number for each row of `task.data`.

        Args:
            task: The task that is ending, with its data.
            learner: The learner, as that task left it.
        """

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        scores = self.scores(task, learner)
        if scores.shape != task.data.rewards.shape:
            raise UsageError(
                f"{type(self).__name__}.scores must return one number for each row, "
                f"[{len(task.data)}], not {list(scores.shape)}."
            )
        if self.by != "row":
            lengths = episode_lengths(task.episodes)
            means = torch.segment_reduce(scores.double(), "mean", lengths=lengths)
            by_episode = means if self.by == "mean" else scores[lengths.cumsum(0) - 1]
            scores = by_episode.repeat_interleave(lengths)
        # Ties stay in time order, so an episode's rows stay together.
        return scores.argsort(descending=self.keep == "max", stable=True)[:budget]


class ByChance(Ranked):
    """Score each row at random."""

    def scores(self, task: Task, learner: Learner[Any]) -> Tensor:
        return torch.rand_like(task.data.rewards)


class ByReward(Ranked):
    """Score each row by its reward."""

    needs_rewards = True

    def scores(self, task: Task, learner: Learner[Any]) -> Tensor:
        return task.data.rewards


class ByMatch(Ranked):
    """Score each row by how well the policy agrees with its action: -||pi(s) - a||^2."""

    def scores(self, task: Task, learner: Learner[Any]) -> Tensor:
        actions = learner.act_on(task.data)
        return -(actions - task.data.actions).square().sum(1)


class ByModel(Ranked, Modelled):
    """Score each row by the log-likelihood of (s' - s, r) under the task's dynamics ensemble."""

    def scores(self, task: Task, learner: Learner[Any]) -> Tensor:
        model, world = self.fitted(task)
        pieces = map(world.raw_rows, task.data.pieces(_ROWS_AT_ONCE))
        return torch.cat([model.log_likelihood(rows) for rows in pieces])


class BySurprise(Ranked):
    """Score each row by its TD error: |r + gamma Q(s', pi(s')) - Q(s, pi(s))|"""

    def check_learner(self, learner: Learner[Any]) -> None:
        critic_of(learner, "A supervise selector")

    def scores(self, task: Task, learner: Learner[Any]) -> Tensor:
        data = task.data
        actions = learner.act(data.observations, task.index)
        return (data.rewards - implied_rewards(learner, data, actions)).abs()

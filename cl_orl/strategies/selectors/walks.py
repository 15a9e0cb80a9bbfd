"""Walking through a dataset as the policy would, with a dynamics model as the guide."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.algos.dynamics.world import World
from cl_orl.core.batch import Batch
from cl_orl.core.episodes import goes_on
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.generate import noisy_actions
from cl_orl.strategies.selectors.neighbours import StateSpace

_MOST_STEPS, _ROWS_AT_ONCE = 1000, 2048
VISITS = "visits"
"""The label that says how often the walks have been at a step's row."""


class Walks:
    """Walks through a task's rows that follow the policy. `stored` marks the rows they reach.

    From row i, a walk finds the neighbour j whose logged action leads where the policy's would.
    It stores row j + 1 and goes on from there. Where the model is less sure of the policy's action
    than of the neighbours' on average, j is i.

    Args:
        model: Predicts where actions lead.
        world: Converts states to the model's raw units.
        neighbours: How many of the nearest rows j is chosen from.
    """

    def __init__(self, task: Task, model: Ensemble, world: World, neighbours: int) -> None:
        self._task, self._model, self._world, self._neighbours = task, model, world, neighbours
        data, episodes = task.data, task.episodes
        self._space = StateSpace(data.observations)
        self._goes_on = goes_on(episodes)
        self.stored = torch.zeros_like(self._goes_on)
        self.count = 0
        """The number of rows that are stored."""
        self._visits = torch.zeros_like(data.rewards)
        # The model's view of the logged actions, worked out for rows as they are met.
        self._known = torch.zeros_like(self._goes_on)
        self._successors = torch.empty_like(data.observations)
        self._uncertainties = torch.empty_like(data.rewards)
        # Each walk under way has a row, a number of steps taken and a size of noise on its actions.
        self._rows = self._steps = episodes.new_zeros(0, dtype=torch.int64)
        self._noises = data.rewards.new_zeros(0, 1)

    @property
    def under_way(self) -> int:
        """The number of walks that have not stopped."""
        return len(self._rows)

    def start(self, rows: Tensor, noise: float) -> None:
        """Start a walk at each of these rows, beside those under way."""
        self._rows = torch.cat([self._rows, rows])
        self._noises = torch.cat([self._noises, self._noises.new_full((len(rows), 1), noise)])
        self._steps = torch.cat([self._steps, torch.zeros_like(rows)])

    def step(self, policy: Learner[Any]) -> Batch:
        """Take one step of every walk, and return the steps that were imagined.

        A walk stops at an episode's end, or at a row that is stored already. Of several that reach
        a row together, the oldest goes on.
        """
        rows, states = self._rows, self._task.data.observations[self._rows]
        actions = noisy_actions(policy, states, self._task, self._noises)
        imagined, uncertainty = self._imagine(states, actions)
        self._visits[rows] += 1
        matches = self._matches(rows, imagined.next_observations, uncertainty)
        (going,) = self._goes_on[matches].nonzero(as_tuple=True)
        reached, which = (matches[going] + 1).unique(return_inverse=True)
        oldest = torch.empty_like(reached).scatter_reduce_(
            0, which, going, "amin", include_self=False
        )
        is_new = ~self.stored[reached]
        going = oldest[is_new & (self._steps[oldest] + 1 < _MOST_STEPS)].sort().values
        self.stored[reached] = True
        self.count += int(is_new.sum())
        self._rows, self._noises = matches[going] + 1, self._noises[going]
        self._steps = self._steps[going] + 1
        return replace(imagined, labels={VISITS: self._visits[rows]})

    def finish(self, policy: Learner[Any]) -> Batch:
        """Take every walk under way to its end, and return the steps that were imagined."""
        steps = []
        while self.under_way:
            steps.append(self.step(policy))
        return replace(Batch.concatenate(steps), task=self._task.index)

    def forget_predictions(self) -> None:
        """Call this when the model has changed."""
        self._known.zero_()

    def _imagine(
        self, states: Tensor, actions: Tensor, sampled: bool = True
    ) -> tuple[Batch, Tensor]:
        """A random elite's outcome or the elites' mean, and the variance of their samples."""
        elites = self._model.config.elites
        means, stds = self._model.predict(self._world.raw(states), actions, elites)
        samples = means + stds * torch.randn_like(stds)
        member = torch.randint(elites, (len(states),), device=states.device)
        picked = samples.take_along_dim(member[None, :, None], 0)[0] if sampled else means.mean(0)
        successors, rewards = states + picked[:, :-1] / self._world.std, picked[:, -1]
        rows = Batch(states, actions, rewards, successors, 0 * rewards, self._task.index)
        return rows, samples.var(0, correction=0).sum(1)

    def _matches(self, rows: Tensor, successors: Tensor, uncertainty: Tensor) -> Tensor:
        data, space = self._task.data, self._space
        _, candidates = space.nearest(rows, self._neighbours)
        if len(unknown := candidates[~self._known[candidates]].unique()):
            for part in unknown.split(_ROWS_AT_ONCE):
                logged, self._uncertainties[part] = self._imagine(
                    data.observations[part], data.actions[part], sampled=False
                )
                self._successors[part] = space.standardised(logged.next_observations)
            self._known[unknown] = True
        gaps = self._successors[candidates] - space.standardised(successors)[:, None]
        closest = candidates.gather(1, gaps.square().sum(2).argmin(1, keepdim=True))[:, 0]
        return closest.where(uncertainty < self._uncertainties[candidates].mean(1), rows)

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
from cl_orl.strategies.selectors.geometry import StateSpace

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
        self._visits = torch.zeros_like(data.rewards)
        # The model's view of the logged actions, worked out for rows as they are met.
        self._known = torch.zeros_like(self._goes_on)
        self._successors = torch.empty_like(data.observations)
        self._uncertainties = torch.empty_like(data.rewards)

    def walk(self, rows: Tensor, policy: Learner[Any], noise: float) -> Batch:
        """Walk from each of these rows at once, and return the steps that were imagined.

        A walk stops at an episode's end, or at a row that is stored already.
        """
        steps: list[Batch] = []
        while len(rows) and len(steps) < _MOST_STEPS:
            states = self._task.data.observations[rows]
            step, uncertainty = self._imagine(
                states, noisy_actions(policy, states, self._task, noise)
            )
            self._visits[rows] += 1
            steps.append(replace(step, labels={VISITS: self._visits[rows]}))
            matches = self._matches(rows, step.next_observations, uncertainty)
            rows = matches[self._goes_on[matches]].unique() + 1
            rows = rows[~self.stored[rows]]
            self.stored[rows] = True
        return replace(Batch.concatenate(steps), task=self._task.index)

    def forget_predictions(self) -> None:
        """Call this when the model has changed."""
        self._known.zero_()

    def _imagine(
        self, states: Tensor, actions: Tensor, sampled: bool = True
    ) -> tuple[Batch, Tensor]:
        """A random elite's outcome or the elites' mean, and the variance of their samples."""
        elites = self._model.config.elites
        means, stds = (x[:elites] for x in self._model.predict(self._world.raw(states), actions))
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

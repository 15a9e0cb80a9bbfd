"""Keeping imagined rows in place of real ones."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.episodes import episode_starts
from cl_orl.core.field_types import Count
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.modelled import Modelled


class Generate(Modelled):
    """Keep the policy's rollouts in a dynamics model, which start at episodes' first states."""

    generate_step: Count = 10
    """The number of steps in a rollout, H."""
    model_noise: NonNegativeFloat = 0.03
    """After t steps, actions get Gaussian noise of this size times t / H."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Batch:
        (model, world), horizon = self.fitted(task), self.generate_step
        states = task.data.observations[episode_starts(task.episodes, -(-budget // horizon))]
        steps = []
        for step in range(horizon):
            actions = noisy_actions(learner, states, task, self.model_noise * step / horizon)
            outcome = model.step(world.raw(states), actions)
            successors = world.normalised(outcome.next_observations)
            terminals = torch.zeros_like(outcome.rewards)
            steps.append(Batch(states, actions, outcome.rewards, successors, terminals, task.index))
            states = successors
        rows = replace(Batch.concatenate(steps)[:budget], task=task.index)
        if task.memory_total is None:
            return rows
        # Eviction takes the last rows. Those should be whole rollouts, not all their late steps.
        return rows[(torch.arange(budget) % len(states)).argsort(stable=True)]


def noisy_actions(
    learner: Learner[Any], states: Tensor, task: Task, size: float | Tensor
) -> Tensor:
    """The policy's actions, with Gaussian noise of this size, which may be [rows, 1]."""
    actions = learner.act(states, task.index)
    return learner.masked((actions + size * torch.randn_like(actions)).clamp(-1, 1), task.index)

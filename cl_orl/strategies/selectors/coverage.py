"""Keeping the most isolated states."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector
from cl_orl.strategies.selectors.geometry import StateSpace


class Coverage(Selector):
    """Keep the most isolated rows of a sample: those farthest from their k-th nearest state."""

    neighbours: PositiveInt = 64
    """The k of the k-th nearest state."""
    samples: PositiveInt = 50_000
    """The sample's size. It is at least twice the budget, if the data has as many rows."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        states = task.data.observations
        sample = torch.randperm(len(states), device=states.device)[: max(self.samples, 2 * budget)]
        everyone = torch.arange(len(sample), device=states.device)
        distances, _ = StateSpace(states[sample]).nearest(everyone, self.neighbours + 1)
        return sample[distances.amax(1).topk(budget).indices]

"""Keeping the most isolated states."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector
from cl_orl.strategies.selectors.neighbours import StateSpace


class Coverage(Selector):
    """Keep the most isolated rows: those farthest from their k-th nearest state in a sample."""

    neighbours: PositiveInt = 64
    """The k of the k-th nearest state."""
    samples: PositiveInt = 50_000
    """The sample's size. Its rows are ranked, and as many others as make up twice the budget."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        states = task.data.observations
        ranked = torch.randperm(len(states), device=states.device)[: max(self.samples, 2 * budget)]
        space = StateSpace(states[ranked], among=self.samples)
        places = torch.arange(len(ranked), device=states.device)
        # A row of the sample is its own nearest, and so needs one more.
        counts = (self.neighbours + 1, self.neighbours)
        parts = zip(places.tensor_split([self.samples]), counts, strict=True)
        distances = [space.nearest(rows, count)[0].amax(1) for rows, count in parts if len(rows)]
        return ranked[torch.cat(distances).topk(budget).indices]

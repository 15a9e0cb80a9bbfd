"""Keeping the rows that stand best for all the others."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector
from cl_orl.strategies.selectors.geometry import closest, k_means, spreads


class Prototypes(Selector):
    """The row closest to each centre of a k-means clustering of the standardised states."""

    samples: PositiveInt = 20_000
    """The rows that are clustered. They are at least as many as the budget."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        states = task.data.observations
        sample = torch.randperm(len(states), device=states.device)[: max(self.samples, budget)]
        points, evicts = states[sample] / spreads(states), task.memory_total is not None
        chosen = torch.arange(len(sample), device=states.device)
        if len(sample) > budget:
            chosen = _prototypes_first(points, points, budget)[:budget]
        # Eviction takes the last rows. So the half that stand best for the data go first, and
        # the best half of those before the others, and so on.
        while evicts and budget > 1:
            first = chosen[:budget]
            budget //= 2
            first.copy_(first[_prototypes_first(points, points[first], budget)])
        return sample[chosen]


def _prototypes_first(points: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Order the candidates: first those closest to the points' `count` k-means centres."""
    centres = k_means(points, candidates[:count])
    # Where centres share their closest candidate, the earliest of the others make up the count.
    is_closest = torch.zeros(len(candidates), dtype=torch.int64, device=points.device)
    is_closest.index_fill_(0, closest(centres, candidates), 1)
    return is_closest.argsort(descending=True, stable=True)

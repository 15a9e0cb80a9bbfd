"""Keeping the rows that stand best for all the others."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector
from cl_orl.strategies.selectors.geometry import closest, spreads

_ITERATIONS = 10


class Prototypes(Selector):
    """The row closest to each centre of a k-means clustering of the standardised states."""

    samples: PositiveInt = 20_000
    """The rows that are clustered. They are at least as many as the budget."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        states = task.data.observations
        sample = torch.randperm(len(states), device=states.device)[: max(self.samples, budget)]
        if len(sample) == budget:
            return sample
        points = states[sample] / spreads(states)
        centres = points[:budget]
        for _ in range(_ITERATIONS):
            clusters = closest(points, centres)
            sizes = clusters.bincount(minlength=budget)[:, None]
            sums = torch.zeros_like(centres)
            if sums.is_cpu:  # Each of the two adds in a fixed order only on its own device.
                sums.index_add_(0, clusters, points)
            else:
                sums.index_put_((clusters,), points, accumulate=True)
            centres = torch.where(sizes > 0, sums / sizes, centres)
        # Where centres share their closest row, random ones make up the budget.
        chosen = torch.zeros_like(sample).index_fill_(0, closest(centres, points), 1)
        return sample[chosen.argsort(descending=True, stable=True)[:budget]]

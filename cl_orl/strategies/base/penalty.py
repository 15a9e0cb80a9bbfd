"""The base of the strategies that hold weights near their old values."""

from abc import ABC, abstractmethod
from collections import defaultdict
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.kernels import elementwise
from cl_orl.kernels.launch import takes
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.task import Task

NO_ROWS = ("memory", "replay_batch")
"""The `unused` of a strategy that keeps no rows."""


class Penalty(Strategy, ABC):
    """A strategy that pulls each weight towards its old value, in proportion to its importance.

    L = L_current + alpha sum_tensors mean importance (theta - theta*)^2

    theta* is the weights at the end of the previous task. A head that has not been trained yet
    is free, whatever its importance.
    """

    capturable = True
    first_task = "plain"

    @cached_property
    def anchors(self) -> dict[str, Tensor]:
        """The old weights theta*, by the name of their group."""
        return {}

    @cached_property
    def measured(self) -> defaultdict[Any, Any]:
        """A place for `measure` to keep its results. Each entry starts at zero."""
        return defaultdict(float)

    def measure(self, group: Group, task: Task) -> None:
        """Measure importance on a task that is ending. `anchors` are still the previous task's.

        It is not called for the last task.
        """

    @abstractmethod
    def importance(self, group: Group) -> Tensor | float:
        """Return how much each of the group's weights matters, or one number for them all."""

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        groups = learner.retained_groups() if task.index > 0 else []
        self.penalty_slopes = {
            group.name: 2 * self.alpha * self.importance(group) * _shares(group, task.index)
            for group in groups
        }

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        # The penalty's gradient is known, so it needs no autograd.
        if group.name in self.penalty_slopes:
            slopes, anchor = self.penalty_slopes[group.name], self.anchors[group.name]
            add_scaled_gap(gradient, slopes, group.network.weights, anchor)

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        self.penalty_slopes = {}
        for group in [] if task.is_last else learner.retained_groups():
            self.measure(group, task)
            self.anchors[group.name] = group.network.weights.clone()


def add_scaled_gap(total: Tensor, scale: Tensor, first: Tensor, second: Tensor) -> None:
    """total += scale * (first - second), for flat vectors. A CPU does it in one pass."""
    vectors = [scale, first, second, total]
    if takes(*vectors) and all(x.shape == total.shape and x.stride() == (1,) for x in vectors):
        elementwise.add_scaled_gap(vectors[:-1], [total])
    else:
        total.addcmul_(scale, first - second)


def _shares(group: Group, trained_tasks: int) -> Tensor:
    """For each weight, 1 / the size of its tensor, or 0 in a head that has not been trained."""
    network, shares = group.network, torch.zeros_like(group.network.weights)
    heads = [head for task in range(trained_tasks) for head in network.head_tensors(shares, task)]
    for tensor in (*network.shared_tensors(shares), *heads):
        tensor.fill_(1 / tensor.numel())
    return shares

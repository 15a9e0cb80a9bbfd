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
from cl_orl.settings import UNRECORDED
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.task import Task

NO_ROWS = ("memory", "replay_batch")
"""The `unused` of a strategy that keeps no rows."""


class Penalty(Strategy, ABC):
    """A strategy that pulls each weight towards its old value, in proportion to its importance.

    With `normalise`, the task's gradient g becomes

        g + alpha |g| Omega (theta - theta*) / |theta*|

    where theta* is the weights at the end of the previous task. Each task's `importance` is scaled
    to a mean of 1, and Omega is their average. So one alpha serves any size of loss, network and
    sequence: a drift of |theta*| / alpha pulls about as hard as the task does. Without it,

        L = L_current + alpha sum_tensors mean importance (theta - theta*)^2

    Either way, a head that has not been trained yet is free, whatever its importance.
    """

    capturable = True
    first_task = "plain"
    presets = {UNRECORDED: {"normalise": False}}
    normalise: bool = False
    """Whether the penalty is relative to the sizes of the importance, weights and gradient."""

    @cached_property
    def anchors(self) -> dict[str, Tensor]:
        """The old weights theta*, by the name of their group."""
        return {}

    @cached_property
    def measured(self) -> defaultdict[Any, Any]:
        """A place for `measure` to keep its results. Each entry starts at zero.

        With `normalise` it does so at every task, since this class then combines the tasks.
        """
        return defaultdict(float)

    @cached_property
    def relative_importance(self) -> defaultdict[str, Any]:
        """With `normalise`, the sum over the earlier tasks of their scaled importance."""
        return defaultdict(float)

    def measure(self, group: Group, task: Task) -> None:
        """Measure a network's importance as a task ends, and keep the result in `measured`.

        `anchors` are still those of the previous task. It is not called for the last task.

        Args:
            group: The network.
            task: The task that is ending, with its data.
        """

    @abstractmethod
    def importance(self, group: Group) -> Tensor | float:
        """Return how much each weight of `group` matters, or one number for them all."""

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        groups = learner.retained_groups() if task.index > 0 else []
        self.penalty_slopes = {group.name: self._slopes(group, task.index) for group in groups}

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        # The penalty's gradient is known, so it needs no autograd.
        if group.name in self.penalty_slopes:
            slopes, anchor = self.penalty_slopes[group.name], self.anchors[group.name]
            if self.normalise:
                slopes = slopes * gradient.dot(gradient).sqrt()
            add_scaled_gap(gradient, slopes, group.network.weights, anchor)

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        self.penalty_slopes = {}
        for group in [] if task.is_last else learner.retained_groups():
            self.measure(group, task)
            self.anchors[group.name] = group.network.weights.clone()
            if self.normalise:
                own = torch.zeros_like(group.network.weights) + self.importance(group)
                self.relative_importance[group.name] += _ratio(own, _trunk(group, own).mean())
        if self.normalise:
            self.measured.clear()

    def _slopes(self, group: Group, trained_tasks: int) -> Tensor:
        """What multiplies each weight's drift in the penalty's gradient."""
        shares = _shares(group, trained_tasks)
        if not self.normalise:
            return 2 * self.alpha * self.importance(group) * shares
        importance = self.relative_importance[group.name] / trained_tasks * (shares > 0)
        return self.alpha * _ratio(importance, _trunk(group, self.anchors[group.name]).norm())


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


def _trunk(group: Group, flat: Tensor) -> Tensor:
    """The entries that all tasks share, whose number does not grow with the sequence."""
    return torch.cat([x.flatten() for x in group.network.shared_tensors(flat) or [flat]])


def _ratio(values: Tensor, unit: Tensor) -> Tensor:
    """These values in this unit, or zeros if it is zero."""
    return torch.where(unit > 0, values / unit, 0.0)

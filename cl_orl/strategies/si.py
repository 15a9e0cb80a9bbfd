"""SI: Zenke et al., "Continual Learning Through Synaptic Intelligence", 2017."""

from typing import Any

import torch
from torch import Tensor

from cl_orl.core.field_types import Positive
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.penalty import NO_ROWS, Penalty, add_scaled_gap
from cl_orl.strategies.base.task import Task


class PathPenalty(Penalty):
    """A penalty that tracks w, how much each weight's steps have lowered the task's loss.

    w = -sum g * (each step's change), where g is the gradient without the penalty.
    """

    capturable = True
    first_task = "own"
    search_space = {"damping": "within:10"}
    damping: Positive = 0.1
    """Added to the squared distance that w is divided by."""

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        super().begin_task(task, learner)
        groups = [] if task.is_last else learner.retained_groups()
        self.paths = {group.name: torch.zeros_like(group.network.weights) for group in groups}
        for group in groups:
            self.anchors.setdefault(group.name, group.network.weights.clone())

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        if group.name in self.paths:
            update.scratch[id(self), group.name] = gradient.clone()
        super().change_gradient(update, group, gradient)

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        if group.name in self.paths:
            gradient = update.scratch[id(self), group.name]
            add_scaled_gap(self.paths[group.name], gradient, before, group.network.weights)

    def credit(self, group: Group, curvature: Tensor | float = 1.0) -> Tensor:
        """Each weight's score for the ending task: w / (curvature (theta - theta*)^2 + damping)."""
        moved = group.network.weights - self.anchors[group.name]
        return self.paths.pop(group.name) / (curvature * moved.square() + self.damping)


class SI(PathPenalty):
    """Synaptic intelligence: hold each weight by how much it has lowered the loss.

    A task's importance is its `credit`. Without `normalise`, Omega is the sum of those, and the
    penalty is Omega (theta - theta*)^2.
    """

    alpha = 30.0
    normalise: bool = True
    unused = NO_ROWS

    def measure(self, group: Group, task: Task) -> None:
        self.measured[group.name] += self.credit(group)

    def importance(self, group: Group) -> Tensor:
        total: Tensor = self.measured[group.name]
        return total.clamp_min(0.0)  # Below zero it would reward moving, without bound.

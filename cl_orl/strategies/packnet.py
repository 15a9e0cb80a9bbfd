"""PackNet: Mallya and Lazebnik, "Adding Multiple Tasks to a Single Network", 2018."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError
from cl_orl.nets.parameters import Parameters
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.task import Task


class PackNet(Strategy):
    """Give each weight to one task, its owner, which alone may change it.

    The first task starts with every shared weight. Late in its training a task keeps the largest
    1 / (tasks left) of its weights in each matrix, and hands the rest, zeroed, to the next task.
    """

    capturable = True
    first_task = "own"
    unused = ("memory", "replay_batch", "replay_alpha")
    retrain_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share of a network's updates that comes after it is pruned. A rate that decays
    is still high enough by then to mend the damage."""

    def __init__(self) -> None:
        self.owners: dict[str, Tensor] = {}
        self.current_task = 0

    def check_learner(self, learner: Learner[Any]) -> None:
        if learner.layout.heads == "single" and learner.layout.tasks > 1:
            raise UnsupportedError(
                "packnet picks each task's weights by its number, but with heads=single nothing "
                "may know which task is being scored. Use heads=one_hot or heads=per_task."
            )

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        self.current_task, self.pruned_at = task.index, {}
        for group in learner.retained_groups():
            if task.index == 0:
                self.owners[group.name] = _first_owners(group.network)
            span = learner.phases(task.steps)[group.phase] if group.phase else range(task.steps)
            self.pruned_at[group.name] = span.start + int(len(span) * (1 - self.retrain_share))

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        if step in self.pruned_at.values() and not task.is_last:
            for group in learner.retained_groups():
                if step == self.pruned_at[group.name]:
                    _prune(group.network, self.owners[group.name], task)

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        # A zero gradient would not do: momentum and weight decay move a weight without one.
        weights = group.network.weights
        torch.where(self.owners[group.name] == update.task.index, weights, before, out=weights)

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        self.pruned_at = {}

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any]:
        if index >= self.current_task:
            return learner
        earlier = learner.copy()
        for group in earlier.retained_groups():
            group.network.weights.masked_fill_(self.owners[group.name] > index, 0.0)
        return earlier


def _first_owners(network: Parameters) -> Tensor:
    owners = torch.zeros_like(network.weights, dtype=torch.int16)
    for task in range(network.heads):
        for head in network.head_tensors(owners, task):
            head.fill_(task)
    return owners


def _prune(network: Parameters, all_owners: Tensor, task: Task) -> None:
    """Zero the task's smaller weights in each matrix, and give them to the next task.

    Biases and normalisation gains are never handed on: the first task owns them.
    """
    tensors = map(network.shared_tensors, (network.weights, all_owners))
    for weights, owners in zip(*tensors, strict=True):
        if weights.ndim > 1:
            own = owners == task.index
            ranks = weights[own].abs().argsort(descending=True, stable=True).argsort()
            dropped = own.masked_scatter(own, ranks * (task.count - task.index) >= len(ranks))
            weights.masked_fill_(dropped, 0.0)
            owners.masked_fill_(dropped, task.index + 1)

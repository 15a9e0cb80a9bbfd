"""PackNet: Mallya and Lazebnik, "Adding Multiple Tasks to a Single Network", 2018."""

from functools import cached_property
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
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
    needs_task_label = True
    unused = ("memory", "replay_batch", "replay_alpha")
    search_space = {"retrain_share": "0.1..0.9"}
    retrain_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share of a network's updates that comes after it is pruned. A rate that decays
    is still high enough by then to mend the damage."""
    masks: Literal["pruned", "random"] = "pruned"
    """`random` is VQ-CD's rule: each task gets an equal, random part of each matrix from the
    start, and uses no other. Nothing is pruned."""

    def __init__(self) -> None:
        self.owners: dict[str, Tensor] = {}
        self.current_task = 0

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        self.current_task, self.pruned_at = task.index, {}
        for group in learner.retained_groups():
            if task.index == 0:
                self.owners[group.name] = _first_owners(group.network)
            if self.masks == "random":
                self._switch_masks(group, task)
                continue
            span = learner.phases(task.steps)[group.phase] if group.phase else range(task.steps)
            self.pruned_at[group.name] = span.start + int(len(span) * (1 - self.retrain_share))
        if self.masks == "random":
            learner.load(learner.snapshot())  # So that target networks have the masks too.

    @cached_property
    def idle_weights(self) -> dict[str, Tensor]:
        """With `random` masks, each group's weights of the other tasks, with zeros elsewhere."""
        return {}

    def _switch_masks(self, group: Group, task: Task) -> None:
        weights, owners = group.network.weights, self.owners[group.name]
        if task.index == 0:
            for own in _matrices(group.network, owners):
                own.copy_(torch.randperm(own.numel()).view_as(own) % task.count)
        every = weights + self.idle_weights.get(group.name, 0.0)
        weights.copy_(_only_of(task.index, every, group.network, owners))
        self.idle_weights[group.name] = every - weights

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
            network, owners = group.network, self.owners[group.name]
            if self.masks == "random":
                every = network.weights + self.idle_weights[group.name]
                network.weights.copy_(_only_of(index, every, network, owners))
            else:
                network.weights.masked_fill_(owners > index, 0.0)
        return earlier

    def release(self, task: Task, learner: Learner[Any]) -> None:
        """Hand all of a task's pruned weights, zeroed, to the next task."""
        for group in learner.retained_groups():
            tensors = group.network.weights, self.owners[group.name]
            for weights, owners in zip(
                *(_matrices(group.network, x) for x in tensors), strict=True
            ):
                weights.masked_fill_(own := owners == task.index, 0.0)
                owners.masked_fill_(own, task.index + 1)


def _matrices(network: Parameters, flat: Tensor) -> list[Tensor]:
    """Views of the matrices that tasks share out. The first task owns all biases and gains."""
    return [tensor for tensor in network.shared_tensors(flat) if tensor.ndim > 1]


def _only_of(task: int, weights: Tensor, network: Parameters, owners: Tensor) -> Tensor:
    """These weights, with zeros in each matrix where another task owns them."""
    weights = weights.clone()
    for matrix, own in zip(_matrices(network, weights), _matrices(network, owners), strict=True):
        matrix.masked_fill_(own != task, 0.0)
    return weights


def _first_owners(network: Parameters) -> Tensor:
    owners = torch.zeros_like(network.weights, dtype=torch.int16)
    for task in range(network.heads):
        for head in network.head_tensors(owners, task):
            head.fill_(task)
    return owners


def _prune(network: Parameters, all_owners: Tensor, task: Task) -> None:
    """Zero the task's smaller weights in each matrix, and give them to the next task."""
    tensors = (_matrices(network, x) for x in (network.weights, all_owners))
    for weights, owners in zip(*tensors, strict=True):
        own = owners == task.index
        ranks = weights[own].abs().argsort(descending=True, stable=True).argsort()
        dropped = own.masked_scatter(own, ranks * (task.count - task.index) >= len(ranks))
        weights.masked_fill_(dropped, 0.0)
        owners.masked_fill_(dropped, task.index + 1)

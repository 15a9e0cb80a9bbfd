"""L2M: Schmied et al., "Learning to Modulate pre-trained Models in RL", 2023."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.core.policy import Policy
from cl_orl.nets.modules import as_network
from cl_orl.strategies.base.routing import KeepsScales, RoutedPolicy
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.lora import LoRA

_SAMPLES, _KEY_RATE = 1000, 1e-2


def queries(states: Tensor) -> Tensor:
    """Unit vectors. The added 1 keeps apart states that differ only in their size."""
    return normalize(pad(states, (0, 1), value=1.0), dim=-1)


class Keys(nn.Module):
    """Gives each state's cosine with the closest of some learned keys."""

    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.keys = nn.Parameter(queries(states))

    def forward(self, states: Tensor) -> Tensor:
        return (queries(states) @ normalize(self.keys, dim=1).T).amax(1)

    def loss(self, rows: Batch) -> Tensor:
        return -self.forward(rows.observations)


class Similarities:
    """Each entry's similarity to some states, in the units that it learned: [states, entries]."""

    def __init__(self, entries: Sequence[Keys], factors: Tensor) -> None:
        self.entries, self.factors = list(entries), factors

    def __call__(self, states: Tensor) -> Tensor:
        pairs = zip(self.entries, self.factors, strict=True)
        return torch.stack([keys(states / own) for keys, own in pairs], dim=1)


class L2M(KeepsScales, LoRA):
    """Learning to modulate: a pool of `lora`'s adapters, each of which is found by its keys.

    A task takes an unused entry of the pool, or else the one with the highest (cos + 1) / 2 divided
    by its uses so far. Its keys learn to raise their cosine with the task's states. With
    `heads=single`, the entry whose keys are closest to the episode's recent states acts.
    """

    capturable = True
    first_task = "own"
    unused = LoRA.unused
    presets = {"paper": {"rank": 8, "scale": 2.0, "keys": 1, "context": 5}}
    pool: Count = 30
    """The most entries, beside the first task's, which has no adapters."""
    keys: Count = 16
    """The keys of each entry."""
    context: Annotated[int, Field(ge=1, le=10_000)] = 100
    """About how many of the episode's latest states choose the entry."""

    def __init__(self) -> None:
        super().__init__()
        self.keys_by_task: list[Keys] = []
        """Tasks that share an entry have the same object here."""

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        super().begin_task(task, learner)
        if task.index <= self.pool:
            self.keys_by_task.append(Keys(task.data.sample(self.keys).observations))
            return
        entries = [own for own in self._latest_tasks() if own > 0]
        cosines = self._similarities(entries)(task.data.subset(_SAMPLES).observations).mean(0)
        uses = [self.keys_by_task.count(self.keys_by_task[own]) for own in entries]
        chosen = entries[int(((cosines.cpu() + 1) / torch.tensor(uses)).argmax())]
        self.by_task[task.index] = self.by_task[chosen]
        self.keys_by_task.append(self.keys_by_task[chosen])

    def groups(self, learner: Learner[Any]) -> list[Group]:
        keys = self.keys_by_task[-1]
        network = as_network(keys)
        return [Group("keys", network, keys.loss, learning_rate=_KEY_RATE, cosine_decay=True)]

    def routed_policy(self, policies: Sequence[Policy]) -> Policy:
        if not (tasks := self._latest_tasks()):
            return policies[0]
        similarities, experts = self._similarities(tasks), [policies[task] for task in tasks]
        return RoutedPolicy(experts, similarities.factors, similarities, 1 - 1 / self.context)

    def _latest_tasks(self) -> list[int]:
        """For each entry, the last task that has trained it."""
        return list({keys: task for task, keys in enumerate(self.keys_by_task)}.values())

    def _similarities(self, tasks: list[int]) -> Similarities:
        factors = torch.stack([self.factors[task] for task in tasks])
        return Similarities([self.keys_by_task[task] for task in tasks], factors)

"""Distillation on fresh states around a small memory. This method is cl-orl's own."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.nets.products import product
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.labels import copied_policy, labelled, other_groups
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.selectors.geometry import closest, spreads

_SAMPLES = 20_000


class Distill(CloneOutputs):
    """L = L_current + alpha * the policy's drift from a teacher, on states s + spread * F z.

    s is a kept state, z fresh Gaussian noise, and F F' the mean outer product of the gaps between
    that task's states and their closest kept ones. So the states come from a Gaussian mixture of
    the task's data, and none is seen twice. The teacher is the policy as the last task left it.
    """

    alpha = 10.0
    capturable = True
    first_task = "plain"
    default_selector = "prototypes"
    spread: NonNegativeFloat = 1.0
    critic_share: NonNegativeFloat = 0.1
    """The other networks are held as in `bc`, with this share of alpha."""

    def __init__(self) -> None:
        self.teacher: Learner[Any] | None = None
        """It has a policy of its own, and shares the learner's other networks."""
        self.factors = torch.empty(0)
        """F for each earlier task."""

    def label(self, rows: Batch, learner: Learner[Any]) -> Batch:
        return labelled(rows, other_groups(learner))

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        super().end_task(task, learner)
        if not task.is_last:
            states, kept = task.data.subset(_SAMPLES).observations, self.memory.newest()
            factor = gap_factor(states, kept.observations)
            self.factors = torch.stack([*self.factors, factor])
            self.teacher = learner.using(copied_policy(learner))

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if self.teacher is None:
            return None
        if group.role != "policy":
            held = super().add_loss(update, group) if self.critic_share else None
            return None if held is None else self.critic_share * held
        rows = update.once(id(self), lambda: self.neighbours(self.rehearsed(update)))
        teachers = {g.name: g for g in self.teacher.groups()}
        return self.alpha * rows.average(group.drift(rows, teachers[group.name].label(rows)))

    def neighbours(self, rows: Batch) -> Batch:
        noise = rows.noise(rows.observations.shape[1]).unsqueeze(2)
        gaps = product(self.factors.index_select(0, rows.task_indices), noise).squeeze(2)
        return replace(rows, observations=rows.observations + self.spread * gaps)


def gap_factor(states: Tensor, kept: Tensor) -> Tensor:
    """F, such that F F' is the mean of g g' over the gaps g from each state's closest kept one."""
    scale = spreads(states)
    gaps = states - kept[closest(states / scale, kept / scale)]
    # Cholesky's would fail on a constant column.
    variances, axes = torch.linalg.eigh(gaps.T @ gaps / len(gaps))
    factor: Tensor = axes * variances.clamp_min(0).sqrt()
    return factor

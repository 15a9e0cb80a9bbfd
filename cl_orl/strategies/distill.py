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
from cl_orl.strategies.base.labels import copied_policy, drift_from_teacher, labelled, other_groups
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.selectors.geometry import closest, distances_by_count, spreads

_SAMPLES = 20_000


class Distill(CloneOutputs):
    """Imitate the former policy on fresh states, which are drawn around the kept ones.

    L = L_current + alpha * the policy's drift from a teacher, on states s + spread * F z.
    s is a kept state, z fresh Gaussian noise, and F F' the mean outer product of the gaps between
    that task's states and their closest kept ones. So the states come from a Gaussian mixture of
    the task's data, and none is seen twice. The teacher is the policy as the last task left it.
    """

    alpha = 10.0
    capturable = True
    first_task = "plain"
    default_selector = "prototypes"
    search_space = {"spread": "0.25..2"}
    spread: NonNegativeFloat = 1.0
    """Scales the noise. At 0, the policy is held on the kept states alone."""
    critic_share: NonNegativeFloat = 0.1
    """The other networks are held as in `bc`, with this share of alpha."""

    def __init__(self) -> None:
        self.teacher: Learner[Any] | None = None
        """The former policy. Its other networks are the learner's own, not copies."""
        self.factors = torch.empty(0)
        """F for each earlier task."""
        self.widening: dict[int, tuple[Tensor, Tensor]] = {}
        """Under `--memory-total`, each task's `measure_widening`."""
        self.rescaled: Tensor | None = None
        """What has multiplied the states' columns since the teacher learned them."""

    def label(self, rows: Batch, learner: Learner[Any]) -> Batch:
        return labelled(rows, other_groups(learner))

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        super().end_task(task, learner)
        if task.is_last:
            return
        states, kept = task.data.subset(_SAMPLES).observations, self.memory.newest().observations
        size = states.shape[1]
        factor = gap_factor(states, kept) if len(kept) else states.new_zeros(size, size)
        self.factors = torch.stack([*self.factors, factor])
        if task.memory_total is not None:
            self._widen_after_eviction()
            if len(kept):
                self.widening[task.index] = measure_widening(states, kept)
        self.teacher, self.rescaled = learner.using(copied_policy(learner)), None

    def rescale(self, factors: Tensor) -> None:
        self.factors, self.rescaled = factors[:, None] * self.factors, factors
        for _, widest in self.widening.values():
            widest *= factors.outer(factors)

    def _widen_after_eviction(self) -> None:
        """Fewer kept states leave wider gaps, and the data to measure them on is gone.

        So F F' moves towards its value for a single kept state, as far as gives the gaps the
        mean squared length that was measured for this many.
        """
        for task, (lengths, widest) in list(self.widening.items()):
            left = self.memory.sizes[task]
            if left == 0:
                del self.widening[task]
            elif left < len(lengths):
                growth, most = lengths[left - 1] - lengths[-1], lengths[0] - lengths[-1]
                moments = self.factors[task] @ self.factors[task].T
                self.factors[task] = _root(moments.lerp(widest, (growth / most).nan_to_num()))
                self.widening[task] = lengths[:left].clone(), widest

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if self.teacher is None:
            return None
        if group.role != "policy":
            held = super().add_loss(update, group) if self.critic_share else None
            return None if held is None else self.critic_share * held
        rows = update.once(id(self), lambda: self.neighbours(self.rehearsed(update)))
        drift = drift_from_teacher(group, self.teacher, rows, self.rescaled)
        return self.alpha * rows.average(drift)

    def neighbours(self, rows: Batch) -> Batch:
        """These rows, with each state s replaced by s + spread * F z."""
        noise = rows.noise(rows.observations.shape[1]).unsqueeze(2)
        gaps = product(self.factors.index_select(0, rows.task_indices), noise).squeeze(2)
        return replace(rows, observations=rows.observations + self.spread * gaps)


def gap_factor(states: Tensor, kept: Tensor) -> Tensor:
    """F, such that F F' is the mean of g g' over the gaps g from each state's closest kept one."""
    scale = spreads(states)
    gaps = states - kept[closest(states / scale, kept / scale)]
    return _root(gaps.T @ gaps / len(gaps))


def measure_widening(states: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """How the gaps will grow as the kept states are evicted, from the last to the first.

    Returns their mean squared length for each number of kept states, and F F' for one.
    """
    scale, gaps = spreads(states), states - kept[0]
    return distances_by_count(states / scale, kept / scale), gaps.T @ gaps / len(gaps)


def _root(moments: Tensor) -> Tensor:
    """F, such that F F' is this matrix. Cholesky's method would fail on a constant column."""
    # In float32, a matrix with many constant columns now and then gets axes of NaN.
    variances, axes = torch.linalg.eigh(moments.double())
    factor: Tensor = axes * variances.clamp_min(0).sqrt()
    return factor.to(moments.dtype)

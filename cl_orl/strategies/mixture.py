"""Distillation on rows from a Gaussian mixture of each task. This method is cl-orl's own."""

from math import sqrt
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError
from cl_orl.nets.layout import MixedTasks
from cl_orl.strategies.base.gaussian_mixture import GaussianMixture, MixtureSampler
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.labels import copied_policy, drift_from_teacher
from cl_orl.strategies.base.task import Task

_SAMPLES = 20_000


class MixtureReplay(Strategy):
    """Imitate the former policy on fresh rows from a small model of each earlier task.

    L = L_current + alpha sqrt(K) * the policy's drift from a teacher, on `replay_batch` rows that
    are drawn from the models of the K earlier tasks. A task's model is a Gaussian mixture of its
    states and actions, and is all that is carried between tasks. The teacher is a copy of the
    policy, which is taken as each task begins.
    """

    alpha = 1.0
    capturable = True
    first_task = "plain"
    grows_on_demand = True
    unused = ("memory", "replay_critic")
    search_space = {"alpha": "within:10"}
    task_bytes: PositiveInt = 9_500
    """The most that a task's model takes, which limits its number of components."""

    def __init__(self) -> None:
        self.models: list[GaussianMixture] = []
        self.sampler: MixtureSampler | None = None
        self.teacher: Learner[Any] | None = None
        self.rescaled: Tensor | None = None
        """What has multiplied the states' columns since the teacher learned them."""

    def check_learner(self, learner: Learner[Any]) -> None:
        if learner.window_span is not None:
            raise UnsupportedError(
                "mixture draws single steps, and this learner reads windows of them. "
                "Use --replay distill or bc, which keep windows."
            )

    def rescale(self, factors: Tensor) -> None:
        self.models, self.rescaled = [model.rescaled(factors) for model in self.models], factors

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        if self.models:
            self.sampler = MixtureSampler(self.models)
            self.teacher = learner.using(copied_policy(learner))

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if self.teacher is None or group.role != "policy":
            return None
        rows = update.once(id(self), lambda: self.drawn_rows(update))
        # The earlier tasks share this weight, so it grows with their number.
        weight = self.alpha * sqrt(len(self.models))
        return weight * drift_from_teacher(group, self.teacher, rows, self.rescaled).mean()

    def drawn_rows(self, update: Update) -> Batch:
        """Draw `replay_batch` states and actions, evenly over the earlier tasks."""
        assert self.sampler is not None
        points, tasks = self.sampler.sample(update.task.replay_batch)
        states, actions = points.tensor_split([update.learner.layout.observation_size], dim=1)
        states, zeros = states.contiguous(), points.new_zeros(len(points))
        task = MixedTasks(tasks, len(self.models))
        return Batch(states, actions.clamp(-1.0, 1.0), zeros, states, zeros, task)

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        self.sampler = self.teacher = self.rescaled = None
        if not task.is_last:
            rows = task.data.subset(_SAMPLES)
            points = torch.cat([rows.observations, rows.actions], dim=1)
            self.models.append(GaussianMixture.fit(points, self.task_bytes))

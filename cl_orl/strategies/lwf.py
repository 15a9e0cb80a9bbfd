"""LwF: Li and Hoiem, "Learning without Forgetting", 2016."""

from typing import Any

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.nets.layout import MixedTasks
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.labels import copied_policy, drift_from_teacher
from cl_orl.strategies.base.task import Task


class LwF(Strategy):
    """Learning without forgetting: on the new task's states, the old tasks' outputs should stay.

    L = L_current + alpha * the policy's drift from a teacher, on `replay_batch` of the update's own
    rows, each of which is given a random earlier task. The teacher is the policy as the last task
    left it. No rows are kept.
    """

    alpha = 10.0
    capturable = True
    first_task = "plain"
    unused = ("memory",)

    def __init__(self) -> None:
        self.teacher: Learner[Any] | None = None
        self.rescaled: Tensor | None = None
        """What has multiplied the states' columns since the teacher learned them."""

    def rescale(self, factors: Tensor) -> None:
        self.rescaled = factors

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        if not task.is_last:
            self.teacher, self.rescaled = learner.using(copied_policy(learner)), None

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if self.teacher is None or group.role != "policy":
            return None
        rows = update.once(id(self), lambda: _as_earlier_tasks(update))
        return self.alpha * drift_from_teacher(group, self.teacher, rows, self.rescaled).mean()


def _as_earlier_tasks(update: Update) -> Batch:
    rows, count = update.batch[: update.task.replay_batch], update.task.index
    tasks = torch.randint(count, (len(rows),), device=rows.rewards.device)
    return update.learner.as_task(rows, MixedTasks(tasks, count))

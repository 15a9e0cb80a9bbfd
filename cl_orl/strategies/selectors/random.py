"""Selection by chance."""

from typing import Any

import torch
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector


class RandomTransition(Selector):
    """A uniform sample of the task's rows, without replacement."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        return torch.randperm(len(task.data))[:budget]

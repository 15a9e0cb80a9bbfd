"""The single-task reference, which neither forgets nor transfers."""

from typing import Any

from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.task import Task


class Independent(Strategy):
    """Train the initial networks afresh on each task, and keep a frozen copy to act on it."""

    capturable = True
    first_task = "plain"
    stacks = False
    unused = ("memory", "replay_batch", "replay_alpha", "replay_critic")

    def __init__(self) -> None:
        self.finished: list[dict[str, Tensor]] = []

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        if not task.is_last:
            self.finished.append(learner.snapshot())
            learner.load(learner.untrained().snapshot())

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any]:
        if index < len(self.finished):
            return learner.copy(self.finished[index])
        return learner if index == len(self.finished) else learner.untrained()

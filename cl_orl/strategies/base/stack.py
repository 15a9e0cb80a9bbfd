"""Several strategies at once, as in `--replay orl+ewc`."""

from collections.abc import Sequence
from typing import Any

from cl_orl.core.learner import Learner
from cl_orl.core.policy import Policy
from cl_orl.errors import UsageError
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.keeps_rows import KeepsRows
from cl_orl.strategies.base.task import Task


class Stack(Strategy):
    """A strategy made of several others, its `parts`, whose hooks run from left to right.

    The engine calls the hooks within an update on each part itself. Parts that keep rows share
    one memory, which the first of them fills.
    """

    def __init__(self, parts: Sequence[Strategy]) -> None:
        self.parts = list(parts)
        keepers = [part for part in parts if isinstance(part, KeepsRows)]
        for keeper in keepers:
            keeper.share_memory(keepers)

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        for part in self.parts:
            part.begin_task(task, learner)

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        for part in self.parts:
            part.before_update(task, learner, step)

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        for part in self.parts:
            part.end_task(task, learner)

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any] | Policy:
        acting: Learner[Any] | Policy = learner
        for part in self.parts:
            if isinstance(acting, Learner):
                acting = part.policy(index, acting)
            elif type(part).policy is not Strategy.policy:
                raise UsageError(
                    f"{type(part).__name__} changes the learner that acts, so put it before the "
                    "strategy that returns a Policy."
                )
        return acting


def parts_of(strategy: Strategy) -> list[Strategy]:
    """The parts of a stack, or any other strategy on its own."""
    return strategy.parts if isinstance(strategy, Stack) else [strategy]


def keeper_of(strategy: Strategy) -> KeepsRows | None:
    """The part that fills the memory, if there is one."""
    return next((part for part in parts_of(strategy) if isinstance(part, KeepsRows)), None)

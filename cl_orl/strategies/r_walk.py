"""Chaudhry et al., "Riemannian Walk for Incremental Learning", 2018."""

from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.groups import Group
from cl_orl.strategies.base.penalty import NO_ROWS
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.ewc import fisher
from cl_orl.strategies.si import PathPenalty


class RWalk(PathPenalty):
    """Riemannian walk: hold each weight by `ewc`'s Fisher information F and a path score S.

    The penalty is (F + S) (theta - theta*)^2 / 2, and w is as in `PathPenalty`.
    Each task's end sets S to (S + max(0, w / (F (theta - theta*)^2 + damping))) / 2.
    With `normalise`, F and S start from zero in each task, and `Penalty` combines the tasks.
    """

    alpha = 30.0
    normalise: bool = True
    unused = NO_ROWS
    samples: PositiveInt = 500
    """The rows of a task on which F is measured."""

    def measure(self, group: Group, task: Task) -> None:
        known, f, s = self.measured, (group.name, "F"), (group.name, "S")
        known[f] = (known[f] + fisher(group, task.data.subset(self.samples))) / 2
        known[s] = (known[s] + self.credit(group, known[f]).clamp_min(0.0)) / 2

    def importance(self, group: Group) -> Tensor:
        total: Tensor = self.measured[group.name, "F"] + self.measured[group.name, "S"]
        return total / 2

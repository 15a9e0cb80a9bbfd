"""MAS: Aljundi et al., "Memory Aware Synapses: Learning what (not) to forget", 2018."""

from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.strategies.base.penalty import NO_ROWS, Penalty
from cl_orl.strategies.base.task import Task


class MAS(Penalty):
    """Memory aware synapses: hold each weight by its effect Omega on the size of the outputs.

    A task's importance is mean_rows |d ||output||^2 / d theta|. Without `normalise`, Omega is the
    sum of those, and the penalty is Omega (theta - theta*)^2.
    """

    alpha = 30.0
    normalise: bool = True
    unused = NO_ROWS
    samples: PositiveInt = 500
    """The rows of a task on which importance is measured."""

    def measure(self, group: Group, task: Task) -> None:
        def size(rows: Batch) -> Tensor:
            return group.output(rows).reshape(len(rows), -1).square().sum(1, keepdim=True)

        rows = task.data.subset(self.samples)
        self.measured[group.name] += group.mean_gradient_power(rows, size, 1)

    def importance(self, group: Group) -> Tensor:
        total: Tensor = self.measured[group.name]
        return total

"""EWC: Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks", 2017."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.strategies.base.penalty import NO_ROWS, Penalty
from cl_orl.strategies.base.task import Task

_MOST_EXACT_OUTPUTS = 8


def fisher(group: Group, rows: Batch) -> Tensor:
    """The diagonal of the Fisher information: mean_rows sum_d (d output_d / d theta)^2."""

    def outputs(some: Batch) -> Tensor:
        values = group.output(some).reshape(len(some), -1)
        if values.shape[1] <= _MOST_EXACT_OUTPUTS:
            return values
        # With random signs, one pass has the same expectation as a pass for each output.
        return (values * torch.randn_like(values).sign()).sum(1, keepdim=True)

    return group.mean_gradient_power(rows, outputs, 2)


class EWC(Penalty):
    """Elastic weight consolidation: hold each weight by its Fisher information F.

    A task's importance is its `fisher`. Without `normalise`, the penalty is
    F (theta - theta*)^2 / 2, and each task's end sets F to (F + its `fisher`) / 2.
    """

    alpha = 30.0
    normalise: bool = True
    unused = NO_ROWS
    samples: PositiveInt = 500
    """The rows of a task on which importance is measured."""

    def measure(self, group: Group, task: Task) -> None:
        new = fisher(group, task.data.subset(self.samples))
        self.measured[group.name] = (self.measured[group.name] + new) / 2

    def importance(self, group: Group) -> Tensor:
        total: Tensor = self.measured[group.name]
        return total / 2

"""MAS: Aljundi et al., "Memory Aware Synapses: Learning what (not) to forget", 2018."""

from pydantic import PositiveInt
from torch import Tensor

from cl_orl.algos.learner import Group
from cl_orl.strategies.base import Task
from cl_orl.strategies.penalty import NO_ROWS, Penalty


class MAS(Penalty):
    """Omega (theta - theta*)^2, where each task adds mean_rows |d ||output||^2 / d theta|."""

    alpha = 1e5
    unused = NO_ROWS
    samples: PositiveInt = 500
    """The rows of a task on which importance is measured."""

    def measure(self, group: Group, task: Task) -> None:
        rows = task.data.subset(self.samples)
        gradients = group.row_gradients(rows, lambda row: group.output(row).square().sum())
        self.measured[group.name] += sum(gradient.abs() for gradient in gradients) / len(rows)

    def importance(self, group: Group) -> Tensor:
        total: Tensor = self.measured[group.name]
        return total

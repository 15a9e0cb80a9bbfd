"""One pass through a network of any shape, whose layers are read in turn from its flat weights."""

import torch
from torch import Tensor

from cl_orl.nets.adapters import AdaptedPass, Rerun
from cl_orl.nets.heads import TaskHeads
from cl_orl.nets.layout import Tasks, repeated
from cl_orl.nets.parameters import Parameters
from cl_orl.nets.precision import inner_type
from cl_orl.nets.products import affine


class Pass:
    """Gives a network's blocks in order, and takes its linear layers through any adapter.

    The network has one member. Values are [rows, ..., features], and a row's task holds for all
    the positions within it, such as the steps of a window.
    """

    def __init__(self, network: Parameters, task: Tasks, rerun: Rerun) -> None:
        *trunk, self._heads = network.blocks(network.weights)
        self.blocks, self._task = iter(trunk), task
        self._adapt = None
        if network.adapter is not None:
            self._adapt = AdaptedPass(network, task, rerun)

    def linear(self, values: Tensor, *, reads_inputs: bool = False) -> Tensor:
        """The next layer. One that `reads_inputs` must not round them to a lower precision."""
        matrix, bias = next(self.blocks), next(self.blocks).unsqueeze(1)
        inputs, dtype = _as_rows(values), None if reads_inputs else inner_type(matrix)
        return self.adapted(values, inputs, affine(bias, inputs, matrix, dtype))

    def heads(self, features: Tensor) -> Tensor:
        """The last layer: each row's own head."""
        inputs = _as_rows(features)
        return self.adapted(features, inputs, TaskHeads(self._heads, self._tasks(features))(inputs))

    def adapted(self, values: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        """A linear layer's outputs after the adapter, with the rows and positions of `values`."""
        if self._adapt is not None:
            outputs = self._adapt(inputs, outputs, self._tasks(values))
        return outputs.reshape(*values.shape[:-1], outputs.shape[-1])

    def _tasks(self, values: Tensor) -> Tasks:
        return repeated(self._task, torch.Size(values.shape[1:-1]).numel())


def _as_rows(values: Tensor) -> Tensor:
    return values.reshape(1, -1, values.shape[-1])

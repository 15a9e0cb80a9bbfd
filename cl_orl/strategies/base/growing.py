"""What the strategies that add parameters share: adapters' layers, and frozen networks."""

from typing import Any

import torch
from torch import Tensor, nn

from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError
from cl_orl.nets.adapters import LayerPass
from cl_orl.nets.parameters import Parameters
from cl_orl.nets.products import affine


class MemberLinear(nn.Module):
    """A linear layer for each member of an ensemble, on values [members, rows, inputs].

    It starts with random weights that keep the size of its inputs, times `gain`.
    """

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(members, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return affine(self.bias, values, self.matrix)


class LowRank(nn.Module):
    """An adapter that adds scale * up(down(inputs)) to each layer. `up` starts at zero."""

    def __init__(self, network: Parameters, rank: int, scale: float) -> None:
        super().__init__()
        members, sizes, self.scale = network.members, network.layer_sizes, scale
        self.down = nn.ModuleList(MemberLinear(members, inputs, rank) for inputs, _ in sizes)
        self.up = nn.ModuleList(MemberLinear(members, rank, outputs, 0.0) for _, outputs in sizes)

    def forward(self, layer: LayerPass) -> Tensor:
        change = self.up[layer.index](self.down[layer.index](layer.inputs))
        return torch.add(layer.outputs, change, alpha=self.scale)


class Frozen:
    """A `network` that no longer changes. Copies of an adapter that holds it share it."""

    def __init__(self, network: Parameters, adapter: nn.Module | None) -> None:
        self.network = network.with_adapter(None).copy().with_adapter(adapter)

    def __deepcopy__(self, copies: dict[int, Any]) -> "Frozen":
        return self


def adaptable_groups(learner: Learner[Any]) -> list[Group]:
    """The retained groups that can have adapters: all but a dynamics model."""
    return [group for group in learner.retained_groups() if group.role != "model"]


def check_adaptable(groups: list[Group]) -> None:
    """Raise `UnsupportedError` unless adapters can change these groups' networks."""
    for group in groups:
        if not group.network.layer_sizes:
            raise UnsupportedError(f"The group {group.name} cannot have an adapter.")


def train_head_only(network: Parameters, before: Tensor, task: int) -> None:
    """Take back an optimiser's step on all of a network's weights but this task's own head."""
    head = network.head_tensors(network.weights, task)
    trained = [tensor.clone() for tensor in head]
    network.weights.copy_(before)
    for tensor, values in zip(head, trained, strict=True):
        tensor.copy_(values)

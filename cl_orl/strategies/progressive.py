"""Rusu et al., "Progressive Neural Networks", 2016."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cl_orl.core.field_types import Count
from cl_orl.core.learner import Learner
from cl_orl.nets.adapters import LayerPass
from cl_orl.strategies.base.growing import Frozen, MemberLinear, check_adaptable
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.labels import policy_groups
from cl_orl.strategies.base.penalty import NO_ROWS
from cl_orl.strategies.base.task import Task

_FIRST_SCALE = 0.1


class Laterals(nn.Module):
    """Adds U relu(V (a H)) to each layer but the first. H is what it gets in the earlier columns.

    `a` is a learned scale for each column, and U starts at zero.
    """

    def __init__(self, columns: list[Frozen], width: int) -> None:
        super().__init__()
        self.columns, count = columns, len(columns)
        members, sizes = columns[0].network.members, columns[0].network.layer_sizes[1:]
        self.scales = nn.Parameter(torch.full((len(sizes), count, 1), _FIRST_SCALE))
        self.inner = nn.ModuleList(
            MemberLinear(members, count * inputs, width) for inputs, _ in sizes
        )
        self.outer = nn.ModuleList(
            MemberLinear(members, width, outputs, 0.0) for _, outputs in sizes
        )

    def forward(self, layer: LayerPass) -> Tensor:
        if (own := layer.index - 1) < 0:
            return layer.outputs
        seen = torch.stack([layer.inputs_of(x.network)[layer.index] for x in self.columns], dim=2)
        hidden = self.inner[own]((seen * self.scales[own]).flatten(2)).relu()
        return torch.add(layer.outputs, self.outer[own](hidden))


class Progressive(Strategy):
    """Each task trains new networks, its column. Its policy also reads the earlier, frozen ones.

    Nothing is forgotten, but time and memory grow with the square of the number of tasks.
    """

    capturable = True
    first_task = "plain"
    needs_task_label = True
    unused = (*NO_ROWS, "replay_alpha", "replay_critic")
    width: Count = 32
    """The hidden units of each lateral connection."""

    def __init__(self) -> None:
        self.columns: list[dict[str, Frozen]] = []
        """Each finished task's networks, by name."""
        self.laterals: dict[str, nn.Module] = {}
        """Those of the current task, by their groups' names."""

    def check_learner(self, learner: Learner[Any]) -> None:
        check_adaptable(policy_groups(learner))

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        names = {network: name for name, network in learner.networks.items()}
        for group in policy_groups(learner) if self.columns else []:
            earlier = [column[names[group.network]] for column in self.columns]
            self.laterals[group.name] = Laterals(earlier, self.width).to(learner.layout.device)

    def adapters(self, index: int, learner: Learner[Any]) -> Mapping[str, nn.Module]:
        return self.laterals if index == len(self.columns) else {}

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        if task.is_last:
            return
        for laterals in self.laterals.values():
            laterals.requires_grad_(False)
        networks = {name: learner.networks[name] for name in learner.snapshot()}
        self.columns.append({name: Frozen(x, x.adapter) for name, x in networks.items()})
        self.laterals = {}
        trained, first = (
            [group.network for group in learner.groups()],
            learner.untrained().snapshot(),
        )
        learner.load({name: first[name] for name, x in networks.items() if x in trained})

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any]:
        if index >= len(self.columns):
            return learner
        return learner.using({name: x.network for name, x in self.columns[index].items()})

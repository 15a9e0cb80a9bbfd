"""Per-task LoRA: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", 2021.

cl-orl run --dataset cheetah_dir_medium --replay examples/lora.py:LoRA
"""

import torch
from pydantic import PositiveInt
from torch import nn

from cl_orl import Strategy


class LowRank(nn.Module):
    """Adds inputs @ down @ up to each layer's outputs. `up` starts at zero."""

    def __init__(self, network, rank):
        super().__init__()
        members, sizes = network.members, network.layer_sizes
        self.down = nn.ParameterList(torch.randn(members, n, rank) / n**0.5 for n, _ in sizes)
        self.up = nn.ParameterList(torch.zeros(members, rank, n) for _, n in sizes)

    def forward(self, layer):
        return layer.outputs + layer.inputs @ self.down[layer.index] @ self.up[layer.index]


class LoRA(Strategy):
    """The first task trains the networks. Each later one trains only its head and adapters."""

    capturable = True
    rank: PositiveInt = 8

    def __init__(self):
        self.by_task = {}

    def begin_task(self, task, learner):
        if task.index > 0:
            groups = [group for group in learner.retained_groups() if group.role != "model"]
            self.by_task[task.index] = {g.name: LowRank(g.network, self.rank) for g in groups}

    def adapters(self, index, learner):
        return self.by_task.get(index, {})

    def change_weights(self, update, group, before):
        if update.task.index > 0:
            weights = group.network.weights
            torch.where(group.network.shared, before, weights, out=weights)

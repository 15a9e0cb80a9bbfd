"""Per-task LoRA: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", 2021."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from cl_orl.core.field_types import Count, Positive
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.growing import (
    LowRank,
    adaptable_groups,
    check_adaptable,
    train_head_only,
)
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.penalty import NO_ROWS
from cl_orl.strategies.base.task import Task


class LoRA(Strategy):
    """The first task trains the networks. Each later one trains only its head and its adapters.

    An adapter adds scale * x A B to the output of every linear layer, where A and B have low rank.
    """

    capturable = True
    first_task = "plain"
    needs_task_label = True
    unused = (*NO_ROWS, "replay_alpha")
    presets = {"paper": {"rank": 8}}
    search_space = {"scale": "within:10"}
    rank: Count = 16
    """The number of columns of A, and of rows of B."""
    scale: Positive = 1.0
    """Multiplies what an adapter adds, and so how fast it learns."""

    def __init__(self) -> None:
        self.by_task: dict[int, dict[str, nn.Module]] = {}
        """The adapters of each task but the first, by their groups' names."""

    def check_learner(self, learner: Learner[Any]) -> None:
        check_adaptable(adaptable_groups(learner))

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        if task.index > 0:
            self.by_task[task.index] = {
                group.name: LowRank(group.network, self.rank, self.scale).to(learner.layout.device)
                for group in adaptable_groups(learner)
            }

    def adapters(self, index: int, learner: Learner[Any]) -> Mapping[str, nn.Module]:
        return self.by_task.get(index, {})

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        if group.name in self.by_task.get(update.task.index, {}):
            train_head_only(group.network, before, update.task.index)

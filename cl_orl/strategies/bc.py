"""Cloning one's former self: `bc` in Gai et al., "OER: Offline Experience Replay", 2023."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from cl_orl.algos.batch import Batch
from cl_orl.algos.learner import Group, Learner
from cl_orl.strategies.base import Update
from cl_orl.strategies.keeps_rows import KeepsRows


class CloneOutputs(KeepsRows):
    """L = L_current + (alpha / K) sum_k mean (output - its value at the end of task k)^2."""

    capturable = True

    def label(self, rows: Batch, learner: Learner[Any]) -> Batch:
        return replace(rows, labels={group.name: group.output(rows) for group in learner.groups()})

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if not self.memory:
            return None
        rows = self.rehearsed(update)
        return self.alpha * (group.output(rows) - rows.labels[group.name]).square().mean()

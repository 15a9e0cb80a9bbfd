"""Cloning one's former self: `bc` in Gai et al., "OER: Offline Experience Replay", 2023."""

from typing import Any

from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.keeps_rows import KeepsRows
from cl_orl.strategies.base.labels import labelled


class CloneOutputs(KeepsRows):
    """Hold each network, on the kept rows, to the outputs that it gave when their task ended.

    L = L_current + (alpha / K) sum_k mean drift on the kept rows of task k, for K earlier tasks.
    A network's drift is the squared change of its outputs, unless its group says otherwise.
    """

    capturable = True
    first_task = "plain"

    def label(self, rows: Batch, learner: Learner[Any]) -> Batch:
        return labelled(rows, learner.retained_groups())

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if not self.memory:
            return None
        rows = self.rehearsed(update)
        return self.alpha * rows.average(group.drift(rows, rows.labels[group.name]))

"""Experience replay: `orl` in Gai et al., "OER: Offline Experience Replay", 2023."""

from typing import Any

from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.settings import UNRECORDED
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.keeps_rows import KeepsRows


class Replay(KeepsRows):
    """Experience replay: add the learner's own losses on the kept rows to each update.

    L = L_current + (alpha / K) sum_k L_k, for K earlier tasks.
    """

    # Each kept row is seen hundreds of times. At full weight the policy learns its noise.
    alpha = 0.02
    capturable = True
    first_task = "plain"
    presets = {"paper": {"freeze_heads": False}, UNRECORDED: {"freeze_heads": False}}
    search_space = {"alpha": "within:50"}  # It reaches the paper's weight of 1.
    freeze_heads: bool = True
    """Whether the earlier tasks' heads stay as they are, so that rehearsal holds only the shared
    layers. Adam would refit those heads to the few kept rows at its full rate, whatever alpha."""

    @classmethod
    def default_alpha(cls, learner: type[Learner[Any]]) -> float:
        """Return the `rehearsal_weight` of `learner`, unless a subclass has its own `alpha`."""
        owner = next(base for base in cls.__mro__ if "alpha" in vars(base))
        return (learner.rehearsal_weight if owner is Replay else None) or cls.alpha

    def extend_batch(self, update: Update) -> Batch | None:
        return self.rehearsed(update).weighted(self.alpha) if self.memory else None

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        if self.freeze_heads and update.task.index and group.network.heads > 1:
            for heads in group.network.head_blocks(gradient):
                heads[:, : update.task.index].zero_()

"""GEM: Lopez-Paz and Ranzato, "Gradient Episodic Memory for Continual Learning", 2017."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cl_orl.core.groups import Group
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.keeps_rows import KeepsRows
from cl_orl.strategies.base.quadratic import least_nonnegative

_RIDGE = 1e-3


class GEM(KeepsRows):
    """Gradient episodic memory: step along the nearest gradient that raises no old task's loss.

    Each old task's loss is taken on `replay_batch` of its kept rows.
    """

    capturable = True
    first_task = "plain"
    needs_critics = True
    rehearses_more = True
    unused = ("replay_alpha",)
    search_space = {"margin": "0..1"}
    margin: NonNegativeFloat = 0.0
    """Once any old loss would rise, each old gradient is added at least this many times."""

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        if not self.memory:
            return
        tasks, count = self.memory.tasks, update.task.replay_batch
        drawn = update.once(id(self), lambda: [self.memory.sample_task(k, count) for k in tasks])
        old = torch.stack([group.gradient(rows) for rows in drawn])
        gradient.copy_(projected(gradient, old, self.margin))


def projected(gradient: Tensor, old: Tensor, margin: float) -> Tensor:
    """Project the gradient g, given the old tasks' gradients as the rows of G.

    That is g itself if Gg >= 0, and otherwise g + G'v for the v >= margin that minimises
    v'(GG' + ridge)v / 2 + (Gg)'v.
    """
    agreement = (old @ gradient).double()
    gram = (old @ old.T).double()
    # The second term covers the rounding of large products, which could leave it indefinite.
    gram.diagonal().mul_(1 + 1e-6).add_(_RIDGE)
    amounts = margin + least_nonnegative(gram, agreement + margin * gram.sum(1))
    return gradient.addmv(old.T, (amounts * (agreement < 0).any()).to(old.dtype))

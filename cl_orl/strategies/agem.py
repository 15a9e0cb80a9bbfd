"""A-GEM: Chaudhry et al., "Efficient Lifelong Learning with A-GEM", 2019."""

import torch
from torch import Tensor

from cl_orl.core.groups import Group
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.keeps_rows import KeepsRows


class AGEM(KeepsRows):
    """Averaged GEM: project the gradient g so that the mean loss on memory does not rise.

    With h the gradient on memory, it steps along g - (g.h / h.h) h if g.h < 0.
    """

    capturable = True
    first_task = "plain"
    needs_critics = True
    unused = ("replay_alpha",)

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        if self.memory:
            old = group.gradient(self.rehearsed(update))
            length = old.dot(old).clamp_min(torch.finfo(old.dtype).tiny)
            gradient.addcmul_(old, gradient.dot(old).clamp_max(0.0) / length, value=-1)

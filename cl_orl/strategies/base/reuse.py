"""Whether an earlier policy will do for a new task.

The papers decide that with a simulator, or by the loss on the task's data. A strategy may not use
the first. The second cannot tell tasks apart whose data has random actions, or the same actions
with other rewards. So the loss here is against the policy that has just been learned.
"""

from typing import Any

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.randomness import named_stream

COMPARED_ROWS = 512
"""The number of a task's rows on which policies are compared."""


@torch.no_grad()
def actions_of(learner: Learner[Any], rows: Batch, task: int) -> Tensor:
    """Its actions on these rows as if they were of this task, always under the same noise."""
    noise = named_stream(learner.layout.device, "compared")
    return learner.act_on(learner.as_task(rows, task), noise)


def imitation_loss(actions: Tensor, wanted: Tensor) -> float:
    """The squared gap from the wanted actions, as a share of their variance."""
    variance = wanted.var(0, correction=0).mean().clamp_min(1e-12)
    return float((actions - wanted).square().mean() / variance)

"""What the learners with Q-functions share."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from cl_orl.algos.batch import Batch
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network


def q_values(
    critic: Network, observations: Tensor, actions: Tensor, task: Tasks, members: int | None = None
) -> Tensor:
    """Q_i(s, a) for the first `members` of the ensemble: [members, rows]."""
    return critic(torch.cat([observations, actions], dim=1), task, members).squeeze(2)


def td_loss(critic: Network, batch: Batch, next_values: Tensor, gamma: float) -> Tensor:
    """sum_i (Q_i(s, a) - r - gamma (1 - terminal) next_value)^2, for each row."""
    targets = batch.rewards.add(
        next_values.addcmul(next_values, batch.terminals, value=-1), alpha=gamma
    )
    values = q_values(critic, batch.observations, batch.actions, batch.task)
    return mse_loss(values, targets.expand_as(values), reduction="none").sum(0)

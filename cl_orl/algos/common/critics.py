"""What the learners with Q-functions share."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, Losses, LossFunction
from cl_orl.nets.layout import Layout, Tasks, repeated
from cl_orl.nets.network import Network


def new_critic(config: Any, layout: Layout, members: int | None = None) -> Network:
    """Build the Q-functions for a config with `critic_encoder_factory` and `n_critics`."""
    inputs = layout.observation_size + layout.action_size
    return Network(config.critic_encoder_factory, inputs, 1, layout, members or config.n_critics)


def critic_group(
    critic: Network,
    loss: LossFunction,
    config: Any,
    phase: str | None = None,
    name: str = "critic",
) -> Group:
    """The group that trains these Q-functions, at the config's rate and with its optimiser."""
    return Group(
        name,
        critic,
        loss,
        output=lambda rows: q_values(critic, rows.observations, rows.actions, rows.task).T,
        learning_rate=config.critic_learning_rate,
        optimiser=config.critic_optim_factory,
        role="critic",
        phase=phase,
        cosine_decay=getattr(config, "cosine_decay", False),
    )


def q_values(
    critic: Network, observations: Tensor, actions: Tensor, task: Tasks, members: int | None = None
) -> Tensor:
    """Q_i(s, a) for the first `members` of the ensemble: [members, rows].

    With several actions for each state, as [rows, count, size], it is [members, rows, count].
    """
    if actions.ndim == 2:
        return critic(torch.cat([observations, actions], dim=1), task, members).squeeze(2)
    rows, count, _ = actions.shape
    inputs = torch.cat([observations.unsqueeze(1).expand(-1, count, -1), actions], dim=2)
    return critic(inputs.flatten(0, 1), repeated(task, count), members).view(-1, rows, count)


def td_loss(values: Tensor, batch: Batch, next_values: Tensor, gamma: float) -> Losses:
    """Compute sum_i (Q_i(s, a) - r - gamma (1 - terminal) next_value)^2 for each row.

    `values` has each Q_i(s, a), as [members, rows].
    """
    targets = batch.rewards.add(
        next_values.addcmul(next_values, batch.terminals, value=-1), alpha=gamma
    )
    errors = mse_loss(values, targets.expand_as(values), reduction="none")
    return errors.sum(0), {"mean_q": values, "td_error": errors}


def critic_td_loss(critic: Network, batch: Batch, next_values: Tensor, gamma: float) -> Losses:
    """The `td_loss` of this critic's values for the batch's actions."""
    values = q_values(critic, batch.observations, batch.actions, batch.task)
    return td_loss(values, batch, next_values, gamma)

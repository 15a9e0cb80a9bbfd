"""COMBO: conservative Q-learning on real rows and on a learned model's rollouts."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cl_orl.algos.common.critics import td_loss
from cl_orl.algos.common.soft_actor_critic import PAPER_CONSERVATIVE, QUICK_CONSERVATIVE
from cl_orl.algos.dynamics.config import ModelBasedConfig
from cl_orl.algos.dynamics.model_based import QUICK_ROLLOUTS, ModelBased
from cl_orl.algos.dynamics.rollouts import IMAGINED
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count
from cl_orl.core.groups import Losses
from cl_orl.errors import UsageError
from cl_orl.settings import SPARSE_REWARD, STEP_COST


@dataclass
class COMBOConfig(ModelBasedConfig):
    """The settings of `COMBO`, beside those that `ModelBasedConfig` explains.

    Args:
        conservative_weight: The weight of the conservative penalty: beta in the paper.
        n_action_samples: The actions drawn from each proposal: pi(s), pi(s') and the uniform one.
        conservative_states: Where Q is lowered: in all of the `mixed` batch's states, or only in
            the `imagined` ones. This is rho in the paper.
        rollout_policy: Whether rollouts follow the `actor`, or take `uniform` actions.
    """

    conservative_weight: float = 0.5
    n_action_samples: Count = 10
    conservative_states: Literal["mixed", "imagined"] = "mixed"
    rollout_policy: Literal["actor", "uniform"] = "actor"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.real_rows == 0:
            raise UsageError("COMBO needs real rows in each batch. Raise algo.real_ratio.")


class COMBO(ModelBased[COMBOConfig]):
    """COMBO: SAC on real and imagined rows, with Q lowered wherever the model leads.

        gap_i = mean over rho of logsumexp_j [Q_i(s, a_j) - log q(a_j)] - mean real Q_i(s, a)
        L_critic = TD loss + conservative_weight * sum_i gap_i

    The states rho are those that `conservative_states` chooses. As in CQL, the actions a_j are
    drawn from three proposals q. The actor and the temperature learn as in SAC.

    Yu et al., "COMBO: Conservative Offline Model-Based Policy Optimization", 2021.

    Args:
        config: A `COMBOConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = COMBOConfig
    search_space = {"algo.conservative_weight": "within:5", "algo.rollout_horizon": "1..5"}
    presets = {
        "quick": QUICK_ROLLOUTS | QUICK_CONSERVATIVE | {"steps": 6_000},
        SPARSE_REWARD: STEP_COST,
        "paper": PAPER_CONSERVATIVE,
    }
    capturable = True

    def rollout_actions(self, rows: Batch) -> Tensor:
        if self.config.rollout_policy == "actor":
            return super().rollout_actions(rows)
        return self.padding.uniform(rows, 1).squeeze(1)

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the TD loss + conservative_weight * sum_i gap_i."""
        config = self.config
        next_values = self.sampled_backup(batch, entropy=False)
        values, soft_maxima = self.conservative_values(batch, config.n_action_samples)
        imagined = batch.extras.get(IMAGINED, torch.zeros_like(batch.rewards))
        if config.conservative_states == "imagined":
            soft_maxima = soft_maxima * _mean_over(imagined, batch)
        gaps = soft_maxima - values * _mean_over(1 - imagined, batch)
        penalties = config.conservative_weight * gaps.sum(0)
        errors, logged = td_loss(values, batch, next_values, config.gamma)
        return errors + penalties, {**logged, "conservative_gap": gaps}


def _mean_over(chosen: Tensor, batch: Batch) -> Tensor:
    """Weights that turn a task's mean into one over its chosen rows, if it has any."""
    share = batch.task_mean(chosen)
    return torch.where(share > 0, chosen / share, 1.0)

"""Conservative Q-learning, which lowers the values of actions that are not in the data."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from d3rlpy.algos import CQLConfig
from torch import Tensor, nn

from cl_orl.algos.common.critics import q_values, td_loss
from cl_orl.algos.common.soft_actor_critic import (
    PAPER_CONSERVATIVE,
    QUICK,
    QUICK_CONSERVATIVE,
    SoftActorCritic,
)
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, Losses
from cl_orl.errors import UsageError
from cl_orl.nets.parameters import Constants
from cl_orl.settings import SPARSE_REWARD, STEP_COST

_LARGEST_MULTIPLIER = 1e6


@dataclass
class CQLSettings(CQLConfig):
    """d3rlpy's `CQLConfig`, and two more settings. Their defaults act as d3rlpy does.

    Args:
        cloning_weight: The weight of imitating the data in the actor's loss.
        cosine_decay: Whether the actor's and the critics' rates fall to zero over a task.
    """

    cloning_weight: float = 0.0
    cosine_decay: bool = False


class CQL(SoftActorCritic[CQLConfig]):
    """Conservative Q-learning: SAC, with a penalty that lowers Q outside the data.

        gap_i = logsumexp_j [Q_i(s, a_j) - log q(a_j)] - Q_i(s, a)
        L_critic = TD loss + multiplier * conservative_weight * sum_i (gap_i - alpha_threshold)
        L_actor = temperature * log pi(b | s) - Qmin(s, b), for an action b drawn from pi

    The actions a_j are drawn from three proposals q: pi(s), pi(s') and the uniform distribution.
    The multiplier, which d3rlpy calls alpha, grows while the gap is above its threshold.

    Kumar et al., "Conservative Q-Learning for Offline Reinforcement Learning", 2020.

    Args:
        config: A `CQLSettings`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = CQLSettings
    search_space = {"algo.conservative_weight": "within:5"}
    presets = {
        "quick": QUICK
        | QUICK_CONSERVATIVE
        | {"steps": 6_000, "algo.alpha_learning_rate": 0.0, "algo.cosine_decay": True},
        SPARSE_REWARD: STEP_COST,
        "paper": PAPER_CONSERVATIVE,
    }
    capturable = True

    def build(self) -> None:
        if self.config.soft_q_backup and self.config.max_q_backup:
            raise UsageError("algo.soft_q_backup and algo.max_q_backup exclude each other.")
        super().build()
        self.multiplier = Constants(
            torch.tensor([math.log(self.config.initial_alpha)]), self.layout
        )

    @property
    def learns_online(self) -> bool:
        return True

    @property
    def exploration_noise(self) -> float:
        return 0.0

    def explore(self, rows: Batch) -> Tensor:
        return self.sample(self.gaussian(rows.observations, rows.task), rows).actions.squeeze(1)

    def backup(self, batch: Batch) -> Tensor:
        """Compute the next state's value: by default, Qbar_min(s', a') at the mean action."""
        config = self.config
        if config.soft_q_backup:
            return self.sampled_backup(batch, entropy=True)
        if config.max_q_backup:
            return self.sampled_backup(batch, entropy=False, best_of=config.n_action_samples)
        actions = self.masked(self.next_policy(batch)[0].tanh(), batch.task)
        return q_values(self.target_critic, batch.next_observations, actions, batch.task).amin(0)

    def _critic_terms(self, batch: Batch) -> tuple[Losses, Tensor]:
        """Compute the TD loss, and weight * (gap - threshold) for each critic and row."""
        config = self.config

        def compute() -> tuple[Losses, Tensor]:
            next_values = self.backup(batch)
            with self.critic.trainable():
                values, soft_maxima = self.conservative_values(batch, config.n_action_samples)
            gaps = soft_maxima - values
            excess = config.conservative_weight * (gaps - config.alpha_threshold)
            errors, logged = td_loss(values, batch, next_values, config.gamma)
            return (errors, {**logged, "conservative_gap": gaps}), excess

        return self.once("critic terms", compute)

    def _multipliers(self, batch: Batch) -> Tensor:
        return self.multiplier(batch.task).exp().clamp_max(_LARGEST_MULTIPLIER).squeeze(1)

    def multiplier_loss(self, batch: Batch) -> Tensor:
        """Compute the Lagrange multiplier's loss. It grows while the gap is above threshold."""
        return -self._multipliers(batch) * self._critic_terms(batch)[1].detach().mean(0)

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the TD loss + multiplier * weight * sum_i (gap_i - threshold)."""
        (errors, logged), excess = self._critic_terms(batch)
        multipliers = self._multipliers(batch)
        return errors + multipliers * excess.sum(0), {**logged, "multiplier": multipliers}

    def groups(self) -> list[Group]:
        rate, optimiser = self.config.alpha_learning_rate, self.config.alpha_optim_factory
        multiplier = self.coefficient_groups("multiplier", self.multiplier_loss, rate, optimiser)
        return multiplier + super().groups()

    def d3rlpy_tensors(self, modules: Any, task: int) -> list[tuple[nn.Module, list[Tensor]]]:
        return [
            *super().d3rlpy_tensors(modules, task),
            (modules.log_alpha, [self.multiplier(task)]),
        ]

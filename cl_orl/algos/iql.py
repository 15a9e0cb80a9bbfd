"""Implicit Q-learning, which never evaluates an action that is not in the data."""

from dataclasses import dataclass
from typing import Any

import torch
from d3rlpy.algos import IQLConfig
from torch import Tensor, nn

from cl_orl.algos.common.as_d3rlpy import HasD3rlpyForm
from cl_orl.algos.common.cloning import QUICK_ACTOR_CRITIC, CloningSettings, cloning_targets
from cl_orl.algos.common.episode_weights import (
    EpisodeWeightSettings,
    by_episode,
    episode_weight_columns,
)
from cl_orl.algos.common.gaussian import kl_distillation, log_density
from cl_orl.algos.common.in_sample import InSample, exponential_weights
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, Losses
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network
from cl_orl.settings import SPARSE_REWARD

_LEAST_LOG_STD, _MOST_LOG_STD = -5.0, 2.0


@dataclass
class IQLSettings(CloningSettings, EpisodeWeightSettings, IQLConfig):
    """d3rlpy's `IQLConfig`, `CloningSettings`, `EpisodeWeightSettings`, and one more.

    Args:
        normalise_advantages: Whether the actor's advantages are standardised in each task,
            so that `weight_temp` suits any reward scale.
    """

    normalise_advantages: bool = False


class IQL(InSample[IQLConfig], HasD3rlpyForm):
    """Implicit Q-learning: V is an upper expectile of Q, and the policy clones the good actions.

        L_critic = sum_i (Q_i(s, a) - r - gamma V(s'))^2
        L_value = |expectile - [u < 0]| u^2
        L_actor = -min(exp(weight_temp u), max_weight) log pi(a | s)

    Here u = Qbar_min(s, a) - V(s) is the advantage, under the lowest of the target critics.

    Kostrikov et al., "Offline Reinforcement Learning with Implicit Q-Learning", 2021.

    Args:
        config: An `IQLSettings`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = IQLSettings
    search_space = {"algo.expectile": "0.5..0.95", "algo.weight_temp": "within:5"}
    presets = {
        "quick": QUICK_ACTOR_CRITIC
        | {
            "steps": 6_000,
            "algo.value_encoder_factory.hidden_units": (128, 128),
            "algo.normalise_advantages": True,
            "algo.weight_temp": 0.7,
            "algo.max_weight": 5.0,
        },
        # Far from the goal an advantage is mostly noise, and large weights would waste those rows.
        SPARSE_REWARD: {"algo.weight_temp": 0.3, "algo.max_weight": 3.0},
        "paper": {"steps": 1_000_000, "reward_scale": "range"},
    }
    capturable = True
    bfloat16_steps = 6_000

    def build(self) -> None:
        super().build()
        layout, actions = self.layout, self.layout.action_size
        encoder, spread = self.config.actor_encoder_factory, torch.zeros(actions)
        self.actor = Network(encoder, layout.observation_size, actions, layout, constants=spread)

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        return self.masked(self.actor(observations, task).squeeze(0).tanh(), task)

    @property
    def learns_online(self) -> bool:
        return True

    @property
    def exploration_noise(self) -> float:
        return 0.0

    def explore(self, rows: Batch) -> Tensor:
        mean, log_std = self.gaussian(rows)
        return mean + log_std.exp() * rows.noise(self.layout.action_size)

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        return episode_weight_columns(data, episodes, getattr(self.config, "favour_returns", 0.0))

    def gaussian(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """The policy's mean, and its log-std, which depends only on the task."""
        share = self.actor.constants(rows.task).sigmoid()
        log_std = _LEAST_LOG_STD + (_MOST_LOG_STD - _LEAST_LOG_STD) * share
        return self.act(rows.observations, rows.task), log_std

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute the cloning loss -log pi(a | s), weighted by the exponentiated advantage."""
        config, advantages = self.config, self.advantages(batch)
        if getattr(config, "normalise_advantages", False):
            advantages = advantages - batch.task_mean(advantages)
            advantages = advantages / batch.task_mean(advantages.square()).sqrt().clamp_min(1e-8)
        weights = exponential_weights(advantages, config.weight_temp, config.max_weight)
        mean, log_std = self.gaussian(batch)
        gaps = cloning_targets(self, mean, batch) - mean
        densities = log_density(gaps * (-log_std).exp(), log_std)
        losses = -weights * self.masked(densities, batch.task).sum(1)
        return by_episode(losses, batch), {"advantage_weight": weights}

    def groups(self) -> list[Group]:
        actor = self.actor_group(
            self.actor,
            self.actor_loss,
            self.config.actor_learning_rate,
            self.config.actor_optim_factory,
            distillation=kl_distillation(self.gaussian, self.padding.mean),
        )
        return [*self.critic_groups(), actor]

    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        return [
            (self.actor, [modules.policy]),
            (self.value, [modules.value_func]),
            (self.critic, list(modules.q_funcs)),
            (self.target_critic, list(modules.targ_q_funcs)),
        ]

    def d3rlpy_tensors(self, modules: Any, task: int) -> list[tuple[nn.Module, list[Tensor]]]:
        (policy, tensors), *others = super().d3rlpy_tensors(modules, task)
        return [(policy, [self.actor.constants(task), *tensors]), *others]

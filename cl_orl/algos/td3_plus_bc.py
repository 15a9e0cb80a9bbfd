"""TD3+BC: an actor-critic whose policy is held close to the data by a cloning term."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from d3rlpy.algos import TD3PlusBCConfig
from torch import Tensor, nn

from cl_orl.algos.common.as_d3rlpy import HasD3rlpyForm
from cl_orl.algos.common.cloning import (
    QUICK_ACTOR_CRITIC,
    CloningSettings,
    cloning_error,
    slope_gain,
)
from cl_orl.algos.common.critics import critic_group, critic_td_loss, new_critic, q_values
from cl_orl.algos.common.episode_weights import (
    EpisodeWeightSettings,
    by_episode,
    episode_weight_columns,
)
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Share
from cl_orl.core.groups import Group, Losses, TargetLink
from cl_orl.core.learner import Learner
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network
from cl_orl.settings import ONLINE, SPARSE_REWARD


@dataclass
class TD3PlusBCSettings(CloningSettings, EpisodeWeightSettings, TD3PlusBCConfig):
    """d3rlpy's `TD3PlusBCConfig`, `CloningSettings`, `EpisodeWeightSettings`, and two more.

    Args:
        q_unit: What Q is divided by in the actor's loss. `value` is the paper's mean |Q|, under
            which the right `alpha` depends on the rewards' offset and on the data's quality. With
            `slope`, the policy leaves the data's mean action in proportion to `alpha` and to the
            variance of the data's actions, whatever the rewards.
        online_cloning: The least weight of the cloning term under `--online`. Above that, its
            weight is the share of the actions' mean square that the policy explains. So random
            data does not hold the policy back, and skilled data still keeps it from collapsing.
    """

    q_unit: Literal["value", "slope"] = "value"
    online_cloning: Share = 1.0


class TD3PlusBC(Learner[TD3PlusBCConfig], HasD3rlpyForm):
    """TD3+BC: TD3 with a cloning term, which keeps the policy near the data's actions.

        L_critic = sum_i (Q_i(s, a) - r - gamma Qbar_min(s', a'))^2
        L_actor = mean (pi(s) - a)^2 - alpha Q_1(s, pi(s)) / mean |Q_1|

    Here Qbar are the target critics, and a' is the target actor's action with clipped noise.
    The `quick` preset divides Q by its slope in the action, in place of mean |Q_1|.

    Fujimoto and Gu, "A Minimalist Approach to Offline Reinforcement Learning", 2021.

    Args:
        config: A `TD3PlusBCSettings`. A larger `alpha` trusts the critic more, and the data less.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = TD3PlusBCSettings
    search_space = {"algo.alpha": "within:5"}
    presets = {
        "quick": QUICK_ACTOR_CRITIC
        | {
            "steps": 6_000,
            "algo.q_unit": "slope",
            "algo.alpha": 1.5,
            # With half as many steps as cloning, the actor fits a walker too loosely to stay up.
            "algo.update_actor_interval": 1,
            "algo.tau": 0.05,
        },
        # Far from the goal, the critic's slope is mostly noise.
        SPARSE_REWARD: {"algo.alpha": 0.5, "algo.update_actor_interval": 2, "algo.tau": 0.1},
        ONLINE: {"algo.online_cloning": 0.08},
        "paper": {"steps": 150_000, "algo.batch_size": 1024},
    }
    capturable = True
    bfloat16_steps = 6_000
    """Up to this many updates a task, it has been shown to score as well in bfloat16."""
    fixed = ("q_func_factory",)

    def build(self) -> None:
        config, layout = self.config, self.layout
        observations, actions = layout.observation_size, layout.action_size
        self.actor = Network(config.actor_encoder_factory, observations, actions, layout)
        self.critic = new_critic(config, layout)
        self.target_actor, self.target_critic = self.actor.copy(), self.critic.copy()

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        return self.masked(self.actor(observations, task).squeeze(0).tanh(), task)

    @property
    def learns_online(self) -> bool:
        return True

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        return episode_weight_columns(data, episodes, getattr(self.config, "favour_returns", 0.0))

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the TD loss against Qbar_min(s', a'), where a' is a noisy target action."""
        config = self.config
        noise = config.target_smoothing_sigma * batch.noise(self.layout.action_size)
        noise = noise.clamp(-config.target_smoothing_clip, config.target_smoothing_clip)
        next_actions = self.target_actor(batch.next_observations, batch.task).squeeze(0).tanh()
        next_actions = self.masked((next_actions + noise).clamp(-1.0, 1.0), batch.task)
        next_values = q_values(
            self.target_critic, batch.next_observations, next_actions, batch.task
        )
        return critic_td_loss(self.critic, batch, next_values.amin(0), config.gamma)

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute mean (pi(s) - a)^2 - alpha Q_1(s, pi(s)) / its task's unit of Q."""

        def q(actions: Tensor) -> Tensor:
            return q_values(self.critic, batch.observations, actions, batch.task, 1).squeeze(0)

        actions = self.act(batch.observations, batch.task)
        errors = cloning_error(self, actions, batch)
        if getattr(self.config, "q_unit", "value") == "slope":
            gains, values = slope_gain(self, q, actions, batch)
        else:
            values = q(actions)
            gains = values / batch.mean_abs_per_task(values)
        held, least = errors, getattr(self.config, "online_cloning", 1.0)
        if self.is_interacting and least < 1:
            sizes = batch.mean_abs_per_task(self.action_error(torch.zeros_like(actions), batch))
            held = errors * (1 - batch.mean_abs_per_task(errors) / sizes).clamp_min(least)
        losses = by_episode(held - self.config.alpha * gains, batch)
        return losses, {"cloning_error": errors, "policy_q": values}

    def groups(self) -> list[Group]:
        config = self.config
        actor = self.actor_group(
            self.actor,
            self.actor_loss,
            config.actor_learning_rate,
            config.actor_optim_factory,
            period=config.update_actor_interval,
        )
        return [critic_group(self.critic, self.critic_loss, config), actor]

    def target_links(self) -> list[TargetLink]:
        rate, period = self.config.tau, self.config.update_actor_interval
        return [
            TargetLink(self.target_critic, self.critic, rate, period),
            TargetLink(self.target_actor, self.actor, rate, period),
        ]

    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        return [
            (self.actor, [modules.policy]),
            (self.target_actor, [modules.targ_policy]),
            (self.critic, list(modules.q_funcs)),
            (self.target_critic, list(modules.targ_q_funcs)),
        ]

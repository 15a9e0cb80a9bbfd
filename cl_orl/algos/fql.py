"""Flow Q-learning: a flow clones the data, and a one-step policy improves on it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cl_orl.algos.common.critics import critic_group, critic_td_loss, new_critic, q_values
from cl_orl.algos.generative.config import CriticConfig, PathName
from cl_orl.algos.generative.learner import Generative
from cl_orl.algos.generative.presets import QUICK_CRITIC
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count, Share
from cl_orl.core.groups import Group, Losses, TargetLink
from cl_orl.nets.denoiser import Denoiser
from cl_orl.settings import SPARSE_REWARD, STEP_COST


@dataclass
class FQLConfig(CriticConfig):
    """The settings of `FQL`, beside those of `CriticConfig` and `GenerativeConfig`.

    Its defaults for those make the actor a straight flow, sampled in ten Euler steps.

    Args:
        alpha: The weight of imitating the flow, against maximising Q.
        normalise_q: Whether Q is divided by its mean size, so that `alpha` suits any reward scale.
        backup: Whether a TD target takes the `mean` or the `min` of the target critics.
    """

    path: PathName = "linear"
    n_timesteps: Count = 10
    discrete_time: bool = False
    eta: Share = 0.0
    clip_sample: bool = False
    alpha: float = 10.0
    normalise_q: bool = False
    backup: Literal["mean", "min"] = "mean"


class FQL(Generative[FQLConfig]):
    """Flow Q-learning: a one-step policy P stays near a cloned flow, and maximises Q.

        L_critic = sum_i (Q_i(s, a) - r - gamma Qbar(s', P(s', z)))^2
        L_actor = the flow-matching loss of (s, a)
        L_one_step = alpha mean (P(s, z) - the flow's action from the same z)^2 - Q(s, P(s, z))

    Here z is Gaussian noise. The network `actor` is the flow, and `one_step` is P, which acts.

    Park, Li and Levine, "Flow Q-Learning", 2025.

    Args:
        config: An `FQLConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = FQLConfig
    search_space = {"algo.alpha": "within:10"}
    presets = {
        "quick": QUICK_CRITIC
        | {
            "steps": 8_000,
            "algo.normalise_q": True,
            "algo.alpha": 2.0,
            "algo.n_timesteps": 5,
            "algo.backup": "min",
        },
        SPARSE_REWARD: STEP_COST,
        "paper": {
            "steps": 500_000,
            "algo.denoiser.hidden_units": (512, 512, 512, 512),
            "algo.denoiser.activation": "gelu",
            "algo.critic_encoder_factory.hidden_units": (512, 512, 512, 512),
            "algo.critic_encoder_factory.activation": "gelu",
            "algo.critic_encoder_factory.use_layer_norm": True,
        },
    }
    capturable = True
    bfloat16_steps = 8_000
    fixed = ("eta",)  # The flow's action must depend on nothing but its starting noise.

    def build(self) -> None:
        super().build()
        self.one_step = Denoiser(self.config.denoiser, self.layout)
        self.critic = new_critic(self.config, self.layout)
        self.target_critic = self.critic.copy()

    def shortcut(self, rows: Batch, z: Tensor) -> Tensor:
        """The one-step policy's action P(s, z), before it is clipped: [rows, size]."""
        outputs = self.one_step(z, z.new_ones(1, 1), rows.observations, rows.task)
        return self.masked(outputs.squeeze(1), rows.task)

    def decide(self, rows: Batch) -> Tensor:
        return self.shortcut(rows, self.config.temperature * self.noise(rows)).clamp(-1.0, 1.0)

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the TD loss, with the one-step policy's next actions."""
        actions = self.decide(batch.successors())
        values = q_values(self.target_critic, batch.next_observations, actions, batch.task)
        next_values = values.mean(0) if self.config.backup == "mean" else values.amin(0)
        return critic_td_loss(self.critic, batch, next_values, self.config.gamma)

    def one_step_loss(self, batch: Batch) -> Losses:
        """Compute alpha mean (P(s, z) - the flow's action)^2 - the mean Q_i(s, clip P(s, z))."""
        z = self.noise(batch)
        actions, taught = self.shortcut(batch, z), self.generate(self.actor, batch, start=z)
        clipped = actions.clamp(-1.0, 1.0)
        values = q_values(self.critic, batch.observations, clipped, batch.task).mean(0)
        gain = values / batch.mean_abs_per_task(values) if self.config.normalise_q else values
        errors = self.padding.mean((actions - taught.squeeze(1)).square(), batch.task)
        return self.config.alpha * errors - gain, {"one_step_error": errors, "policy_q": values}

    def groups(self) -> list[Group]:
        def pure_noise(rows: Batch, uniform: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
            return z, torch.ones_like(uniform)

        return [
            critic_group(self.critic, self.critic_loss, self.config),
            self.denoiser_group("actor"),
            self.denoiser_group("one_step", self.one_step_loss, pure_noise),
        ]

    def target_links(self) -> list[TargetLink]:
        return [TargetLink(self.target_critic, self.critic, self.config.tau)]

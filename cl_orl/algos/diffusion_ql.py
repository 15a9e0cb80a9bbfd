"""Diffusion-QL: a diffusion policy that clones the data and maximises Q."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from cl_orl.algos.common.critics import critic_group, critic_td_loss, new_critic, q_values
from cl_orl.algos.generative.config import CriticConfig
from cl_orl.algos.generative.learner import Generative
from cl_orl.algos.generative.presets import QUICK_CRITIC
from cl_orl.algos.generative.selection import Selection, best_of
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count, Share
from cl_orl.core.groups import Group, Losses, TargetLink
from cl_orl.settings import SPARSE_REWARD, STEP_COST


@dataclass
class DiffusionQLConfig(CriticConfig):
    """The settings of `DiffusionQL`, beside those of `CriticConfig` and `GenerativeConfig`.

    Args:
        q_weight: The weight of Q in the actor's loss: eta in the paper.
        n_candidates: The actions that the policy samples in each state when it acts.
        selection: Whether it takes the best of them (`argmax`), or draws from a `softmax` of Q.
        n_backup_actions: The next actions sampled for a TD target, of which each target critic
            takes its best. The paper's "max Q backup" is 10.
        average_rate: How far the averaged actor, which samples those, moves towards the actor.
        average_interval: It moves every so many updates.
        average_start: It stays still for this many updates first.
    """

    cosine_decay: bool = True
    q_weight: float = 1.0
    n_candidates: Count = 50
    selection: Selection = "softmax"
    n_backup_actions: Count = 1
    average_rate: Share = 0.005
    average_interval: int = 5
    average_start: Annotated[int, Field(ge=0)] = 1000


class DiffusionQL(Generative[DiffusionQLConfig]):
    """Diffusion-QL: a diffusion policy that clones the data, and maximises Q through its sampler.

        L_critic = sum_i (Q_i(s, a) - r - gamma Qbar_min(s', a'))^2
        L_actor = denoising loss of (s, a) - q_weight Q(s, b) / mean |Q|

    The actor samples b, and a moving average of the actor samples a'. The policy acts by sampling
    several candidates, and choosing one by Q.

    Wang et al., "Diffusion Policies as an Expressive Policy Class for Offline Reinforcement
    Learning", 2023.

    Args:
        config: A `DiffusionQLConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = DiffusionQLConfig
    search_space = {"algo.q_weight": "within:5"}
    presets = {
        "quick": QUICK_CRITIC
        | {
            "steps": 6_000,
            "algo.n_candidates": 10,
            "algo.q_weight": 0.3,
            "algo.average_rate": 0.05,
            "algo.average_start": 0,
        },
        SPARSE_REWARD: STEP_COST,
        "paper": {
            "steps": 2_000_000,
            "algo.denoiser.time_size": 16,
            "algo.critic_encoder_factory.hidden_units": (256, 256, 256),
            "algo.critic_encoder_factory.activation": "swish",
            "algo.actor_optim_factory.clip_grad_norm": 9.0,
            "algo.critic_optim_factory.clip_grad_norm": 9.0,
        },
    }
    capturable = True

    def build(self) -> None:
        super().build()
        self.critic = new_critic(self.config, self.layout)
        self.target_actor, self.target_critic = self.actor.copy(), self.critic.copy()

    def decide(self, rows: Batch) -> Tensor:
        """Sample candidate actions, and choose one by Qmin."""
        candidates = self.acting_samples(self.actor, rows, self.config.n_candidates)
        scores = q_values(self.critic, rows.observations, candidates, rows.task).amin(0)
        return best_of(candidates, scores, self.config.selection, rows)

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the TD loss against min_i max_j Qbar_i(s', a'_j), for sampled a'_j."""
        actions = self.generate(self.target_actor, batch.successors(), self.config.n_backup_actions)
        values = q_values(self.target_critic, batch.next_observations, actions, batch.task)
        return critic_td_loss(self.critic, batch, values.amax(2).amin(0), self.config.gamma)

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute the denoising loss - q_weight Q_i(s, b) / mean |Q_j(s, b)|.

        Critic i is chosen at random, and j is the next one. The gradient reaches the actor through
        every step that sampled the action b.
        """
        sampled = self.generate(self.actor, batch).squeeze(1)
        values, members = (
            q_values(self.critic, batch.observations, sampled, batch.task),
            self.critic.members,
        )
        first = (batch.uniform(1)[0] * members).long()
        own, other = (values.index_select(0, i)[0] for i in (first, (first + 1) % members))
        gain = own / batch.mean_abs_per_task(other)
        errors, logged = self.denoising_loss(self.actor, batch)
        return errors - self.config.q_weight * gain, {**logged, "policy_q": values}

    def groups(self) -> list[Group]:
        critic = critic_group(self.critic, self.critic_loss, self.config)
        return [critic, self.denoiser_group("actor", self.actor_loss)]

    def target_links(self) -> list[TargetLink]:
        config = self.config
        rate, period, start = config.average_rate, config.average_interval, config.average_start
        return [
            TargetLink(self.target_critic, self.critic, config.tau),
            TargetLink(self.target_actor, self.actor, rate, period, start=start),
        ]

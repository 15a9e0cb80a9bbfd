"""MOPO: SAC in a learned model, whose rewards are lowered where it is uncertain."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from cl_orl.algos.common.critics import critic_td_loss
from cl_orl.algos.dynamics.config import ModelBasedConfig
from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.algos.dynamics.model_based import QUICK_ROLLOUTS, ModelBased
from cl_orl.algos.dynamics.rollouts import MEAN_PENALTY
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Share
from cl_orl.core.groups import Losses
from cl_orl.settings import SPARSE_REWARD, STEP_COST


@dataclass
class MOPOConfig(ModelBasedConfig):
    """The settings of `MOPO`, beside those that `ModelBasedConfig` explains.

    Args:
        real_ratio: The share of a batch that is real data.
        lam: The weight of the model's uncertainty in an imagined reward.
        penalty: The measure of uncertainty. `largest_std` is the paper's: the largest norm of a
            member's predicted standard deviations. `uncertainty` is the members' disagreement.
    """

    real_ratio: Share = 0.05
    lam: float = 0.5
    penalty: Literal["largest_std", "uncertainty"] = "largest_std"


class MOPO(ModelBased[MOPOConfig]):
    """MOPO: SAC on real rows and on model rollouts, whose rewards pay for uncertainty.

        imagined reward = the model's reward - lam U(s, a)
        L_critic = sum_i (Q_i(s, a) - r - gamma V')^2
        V' = Qbar_min(s', a') - temperature * log pi(a' | s'), for an action a' drawn from pi

    U is the dynamics ensemble's uncertainty. The actor and the temperature learn as in SAC.

    Yu et al., "MOPO: Model-based Offline Policy Optimization", 2020.

    Args:
        config: A `MOPOConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = MOPOConfig
    search_space = {"algo.lam": "within:5", "algo.rollout_horizon": "1..5"}
    presets = {
        "quick": QUICK_ROLLOUTS
        | {
            "steps": 8_000,
            # The predicted spread is as large on the cheetah's back as on its feet, and lets the
            # policy settle there. The members' disagreement is not.
            "algo.penalty": "uncertainty",
            "algo.lam": 3.0,
            # Nothing else holds its actor near the data, and a small step aside trips a walker.
            "algo.cloning_weight": 0.2,
            "algo.real_ratio": 0.5,
            "algo.rollout_horizon": 1,
            "algo.rollout_batch_size": 10_000,
            "algo.rollouts_kept": 20,
        },
        SPARSE_REWARD: STEP_COST,
        "paper": {"steps": 3_000_000},
    }
    capturable = True
    penalises_rewards = True

    def imagined_rewards(
        self, rewards: Tensor, model: Ensemble, observations: Tensor, actions: Tensor
    ) -> Tensor:
        """Take the penalty off the model's rewards: r - lam U(s, a)."""
        measure = model.largest_std if self.config.penalty == "largest_std" else model.uncertainty
        return rewards - self.config.lam * measure(observations, actions)

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute SAC's TD loss, whose target includes the entropy bonus."""
        next_values = self.sampled_backup(batch, entropy=True)
        errors, logged = critic_td_loss(self.critic, batch, next_values, self.config.gamma)
        if MEAN_PENALTY in batch.extras:  # Rehearsed rows come last, and have none.
            logged = {**logged, "model_penalty": batch.extras[MEAN_PENALTY][0]}
        return errors, logged

"""GMPO: a diffusion or a flow that clones actions weighted by their advantage."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from cl_orl.algos.common.in_sample import exponential_weights
from cl_orl.algos.generative.config import PathName
from cl_orl.algos.generative.presets import QUICK_IN_SAMPLE
from cl_orl.algos.generative.weighted import Weighted, WeightedConfig
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count, Positive, Share
from cl_orl.core.groups import Losses
from cl_orl.core.sampler import ModelSource, Repeat, Sampler
from cl_orl.randomness import named_stream
from cl_orl.settings import SPARSE_REWARD, STEP_COST

_STORED = "stored candidates"


@dataclass
class GMPOConfig(WeightedConfig):
    """The settings of `GMPO`, beside those of `WeightedConfig` and its bases.

    Args:
        variant: `awr` weighs the data's actions. The other two weigh a behaviour model's
            candidates, which `softmax_static` draws once and `softmax_sample` in every update.
        beta: The inverse temperature of the weights. Larger is greedier.
        normalise_q: Whether Q is divided by its mean size, so that `beta` suits any reward scale.
        max_weight: The largest weight of `awr`.
    """

    batch_size: int = 4096
    path: PathName = "gvp"
    beta_max: Positive = 20.0
    n_timesteps: Count = 31
    discrete_time: bool = False
    eta: Share = 0.0
    clip_sample: bool = False
    variant: Literal["awr", "softmax_static", "softmax_sample"] = "awr"
    beta: float = 8.0
    normalise_q: bool = False
    max_weight: Positive = 100.0


class GMPO(Weighted[GMPOConfig]):
    """GMPO: a diffusion or a flow, trained by advantage-weighted regression.

        awr:      L_actor = min(exp(beta (Qmin(s, a) - V(s))), max_weight) l(s, a)
        softmax:  L_actor = sum_k softmax_k(beta Qmin(s, a_k)) l(s, a_k)

    Here l is the denoising loss, and the candidates a_k come from a model of the data's behaviour.
    The critics are IQL's, and are trained before the policy. The policy acts with one sample.

    Zhang et al., "Revisiting Generative Policies: A Simpler Reinforcement Learning Algorithmic
    Perspective", 2024.

    Args:
        config: A `GMPOConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = GMPOConfig
    search_space = {"algo.beta": "within:5"}
    presets = {
        "quick": QUICK_IN_SAMPLE
        | {
            "steps": 20_000,
            "algo.critic_share": 0.25,
            "algo.n_timesteps": 10,
            "algo.n_action_samples": 8,
            "algo.beta": 25.0,
            "algo.normalise_q": True,
            "algo.expectile": 0.5,
        },
        SPARSE_REWARD: STEP_COST,
        # 2,000 and 10,000 epochs of a million rows.
        "paper": {"steps": 3_000_000, "algo.critic_share": 1 / 6, "reward_scale": "range"},
    }
    bfloat16_steps = 20_000
    capturable = True

    @property
    def samples_actions(self) -> bool:
        return self.config.variant != "awr"

    def sampler(self, data: Batch, steps: int, world: ModelSource) -> Sampler:
        if self.config.variant != "softmax_static":
            return super().sampler(data, steps, world)
        return _StaticCandidates(self, data, self.phases(steps)["policy"])

    def scored_candidates(self, rows: Batch) -> Tensor:
        """Each candidate with its score after it: [rows, count, size + 1]."""
        actions, scores = self.candidates(rows)
        return torch.cat([actions, scores.unsqueeze(2)], dim=2)

    def beta(self, batch: Batch, scores: Tensor) -> Tensor | float:
        """The inverse temperature, divided by the mean size of `scores` under `normalise_q`."""
        return self.config.beta / (
            batch.mean_abs_per_task(scores) if self.config.normalise_q else 1.0
        )

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute the weighted denoising loss of each row's action, or of its candidates."""
        config = self.config
        if config.variant == "awr":
            scores = self.scores(batch, batch.actions)
            advantages = scores - self.state_values(batch.observations, batch.task)
            weights = exponential_weights(advantages, self.beta(batch, scores), config.max_weight)
            losses, logged = self.denoising_loss(self.actor, batch, weights=weights.unsqueeze(1))
            return losses, {**logged, "advantage_weight": weights}
        if _STORED not in batch.extras:
            scored = self.scored_candidates(batch)
        elif len(batch) > config.batch_size:  # Rehearsed rows have none stored, and draw anew.
            drawn = self.scored_candidates(batch[config.batch_size :])
            scored = torch.cat([batch.extras[_STORED][: config.batch_size], drawn])
        else:
            scored = batch.extras[_STORED]
        scores = scored[..., -1].T
        weights = (self.beta(batch, scores.abs().mean(0)) * scores).softmax(0).T
        return self.denoising_loss(self.actor, batch, scored[..., :-1], weights)


class _StaticCandidates(Sampler):
    """Draws and scores every state's candidates once, when the policy's phase begins.

    The networks behind them are frozen by then, so a resumed run draws the same ones again.
    """

    capturable = True

    def __init__(self, learner: GMPO, data: Batch, phase: range) -> None:
        super().__init__(data, learner.config.batch_size)
        self._learner, self._phase = learner, phase

    def prepare(self, step: int, repeat: Repeat) -> None:
        if step in self._phase and _STORED not in self.data.extras:
            learner, data, layout = self._learner, self.data, self._learner.layout
            stream = named_stream(layout.device, layout.seed, "candidates", str(data.task))
            rows = Batch.of_states(data.observations, data.task, stream)
            stored = learner.in_pieces(
                learner.scored_candidates, rows, learner.config.n_action_samples
            )
            self.data = replace(data, extras={_STORED: stored})

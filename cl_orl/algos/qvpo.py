"""QVPO, offline: after Ding et al., "Q-weighted Variational Policy Optimization", 2024."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from cl_orl.algos.generative.config import PathName
from cl_orl.algos.generative.presets import QUICK_IN_SAMPLE
from cl_orl.algos.generative.selection import best_of
from cl_orl.algos.generative.weighted import Weighted, WeightedConfig
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count
from cl_orl.core.groups import Losses
from cl_orl.core.sampler import ModelSource, Repeat, Sampler

_UNIFORM_ACTIONS = 10
_REMAINING = "remaining"


@dataclass
class QVPOConfig(WeightedConfig):
    path: PathName = "cosine"
    n_timesteps: Count = 20
    actions: Literal["dataset", "behaviour"] = "dataset"
    """What the policy imitates: the data's action, or the best of a behaviour model's."""
    n_action_samples: Count = 64
    transform: Literal["qadv", "qrelu", "qcut", "qexpn", "qcut0n", "qcut1n"] = "qadv"
    beta: float = 1.0
    q_neg: Annotated[float, Field()] = 0.0
    cut: float = 1.0
    weight_floor: float = 0.05
    """Added to every weight, so that no state is left untrained."""
    entropy_weight: float = 0.0
    """Of imitating uniform actions too. It falls to a tenth of this. The paper's is 0.02."""
    n_candidates: Count = 32


class QVPO(Weighted[QVPOConfig]):
    config_class = QVPOConfig
    presets = {
        "quick": QUICK_IN_SAMPLE
        | {
            "steps": 16_000,
            "algo.n_timesteps": 5,
            "algo.n_candidates": 2,
            "algo.expectile": 0.5,
            "algo.weight_floor": 1.0,
            "algo.n_action_samples": 8,
        },
        "paper": {
            "steps": 2_000_000,
            "algo.critic_encoder_factory.hidden_units": (256, 256, 256),
            "algo.actor_optim_factory.eps": 1e-5,
            "algo.critic_optim_factory.eps": 1e-5,
            "algo.actor_optim_factory.clip_grad_norm": 2.0,
            "algo.critic_optim_factory.clip_grad_norm": 2.0,
        },
    }
    capturable = True

    @property
    def samples_actions(self) -> bool:
        return self.config.actions == "behaviour"

    def sampler(self, data: Batch, steps: int, world: ModelSource) -> Sampler:
        return _Countdown(data, self.config.batch_size, self.phases(steps)["policy"])

    def decide(self, rows: Batch) -> Tensor:
        candidates = self.generate(self.actor, rows, self.config.n_candidates)
        return best_of(candidates, self.scores(rows, candidates), "argmax", rows)

    def transformed(self, q: Tensor, baseline: Tensor, every: Tensor, batch: Batch) -> Tensor:
        """The weight of an action with value `q`. `every` has all candidates': [rows, count]."""
        config = self.config
        centred = q - (mean := batch.task_mean(every.mean(1)))
        std = batch.task_mean((every - mean[:, None]).square().mean(1)).sqrt() + 1e-6
        transforms = {
            "qadv": lambda: (q - baseline).clamp_min(0),
            "qrelu": lambda: (q + config.q_neg).clamp_min(0),
            "qcut": lambda: q.clamp_min(config.cut),
            "qexpn": lambda: (config.beta * (centred / std).clamp(-8, 8)).exp(),
            "qcut0n": lambda: (config.beta * centred).clamp_min(0),
            "qcut1n": lambda: (config.beta * centred).clamp_min(1),
        }
        return transforms[config.transform]()

    def actor_loss(self, batch: Batch) -> Losses:
        """w [l(s, a*) + entropy sum_j l(s, u_j)] / (1 + the number of uniform actions u_j)"""
        if self.samples_actions:
            candidates, every = self.candidates(batch)
            actions, baseline = best_of(candidates, every, "argmax", batch), every.mean(1)
        else:
            actions, every = batch.actions, self.target_values(batch).unsqueeze(1)
            baseline = self.state_values(batch.observations, batch.task)
        weights = self.transformed(every.amax(1), baseline, every, batch)
        logged = {"advantage_weight": weights}
        weights = weights / (batch.task_mean(weights) + 1e-6) + self.config.weight_floor
        actions, weights = actions.unsqueeze(1), weights.unsqueeze(1)
        if self.config.entropy_weight:
            uniform = self.padding.uniform(batch, _UNIFORM_ACTIONS)
            remaining = batch.extras.get(_REMAINING, torch.zeros_like(batch.rewards))[0]
            spread = weights * self.config.entropy_weight * remaining.clamp_min(0.1)
            actions = torch.cat([actions, uniform], dim=1)
            weights = (
                torch.cat([weights, spread.expand(-1, _UNIFORM_ACTIONS)], 1) / actions.shape[1]
            )
        losses, errors = self.denoising_loss(self.actor, batch, actions, weights)
        return losses, {**errors, **logged}


class _Countdown(Sampler):
    """Tells the loss, on the device, what share of a phase is still to come."""

    capturable = True

    def __init__(self, data: Batch, batch_size: int, phase: range) -> None:
        super().__init__(data, batch_size)
        self._phase, self._remaining = phase, data.rewards.new_ones(batch_size)

    def prepare(self, step: int, repeat: Repeat) -> None:
        self._remaining.fill_((self._phase.stop - step) / len(self._phase))

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        return replace(super().sample(step, stream), extras={_REMAINING: self._remaining})

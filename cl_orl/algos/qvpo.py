"""QVPO, adapted to offline data: a diffusion policy that clones with Q-weights."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from cl_orl.algos.generative.config import PathName
from cl_orl.algos.generative.presets import FINE_CLONING, QUICK_IN_SAMPLE
from cl_orl.algos.generative.selection import best_of
from cl_orl.algos.generative.weighted import Weighted, WeightedConfig
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count
from cl_orl.core.groups import Losses
from cl_orl.core.sampler import ModelSource, Repeat, Sampler
from cl_orl.settings import SPARSE_REWARD, STEP_COST

_UNIFORM_ACTIONS = 10
_REMAINING = "remaining"


@dataclass
class QVPOConfig(WeightedConfig):
    """The settings of `QVPO`, beside those of `WeightedConfig` and its bases.

    Args:
        actions: What the policy imitates: the `dataset`'s action, or the best of the
            `n_action_samples` that a `behaviour` model offers.
        transform: How an action's value Q becomes its weight. `qadv` is max(Q - V, 0), `qrelu` is
            max(Q + q_neg, 0) and `qcut` is max(Q, cut). With c = Q - mean Q, `qexpn` is
            exp(beta c / std Q), `qcut0n` is max(beta c, 0) and `qcut1n` is max(beta c, 1).
        beta: The slope of `qexpn`, `qcut0n` and `qcut1n`.
        q_neg: The shift of `qrelu`.
        cut: The lowest weight of `qcut`.
        weight_floor: It is added to every weight, so that no state is left untrained.
        entropy_weight: The weight of imitating uniform actions too, which falls to a tenth of
            this as the policy trains. The paper's is 0.02.
        n_candidates: The actions that the policy samples in each state when it acts.
    """

    path: PathName = "cosine"
    n_timesteps: Count = 20
    actions: Literal["dataset", "behaviour"] = "dataset"
    n_action_samples: Count = 64
    transform: Literal["qadv", "qrelu", "qcut", "qexpn", "qcut0n", "qcut1n"] = "qadv"
    beta: float = 1.0
    q_neg: Annotated[float, Field()] = 0.0
    cut: float = 1.0
    weight_floor: float = 0.05
    entropy_weight: float = 0.0
    n_candidates: Count = 32


class QVPO(Weighted[QVPOConfig]):
    """QVPO, adapted to offline data: a diffusion policy that clones actions weighted by Q.

        L_actor = (w / mean w + weight_floor) * denoising loss of (s, a)

    By default w = max(Q(s, a) - V(s), 0). The critics are IQL's, and are trained before the
    policy. The policy acts by sampling several candidates, and taking the best by Q. The paper's
    method is online, and docs/generative.md lists the differences.

    Ding et al., "Diffusion-based Reinforcement Learning via Q-weighted Variational Policy
    Optimization", 2024.

    Args:
        config: A `QVPOConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = QVPOConfig
    search_space = {"algo.expectile": "0.5..0.9"}
    presets = {
        "quick": QUICK_IN_SAMPLE
        | FINE_CLONING
        | {
            "steps": 16_000,
            "algo.n_timesteps": 5,
            "algo.n_candidates": 2,
            "algo.expectile": 0.5,
            "algo.weight_floor": 4.0,
            "algo.n_action_samples": 8,
        },
        SPARSE_REWARD: STEP_COST,
        "paper": {
            "steps": 2_000_000,
            "algo.critic_encoder_factory.hidden_units": (256, 256, 256),
            "algo.actor_optim_factory.eps": 1e-5,
            "algo.critic_optim_factory.eps": 1e-5,
            "algo.actor_optim_factory.clip_grad_norm": 2.0,
            "algo.critic_optim_factory.clip_grad_norm": 2.0,
        },
    }
    bfloat16_steps = 16_000
    capturable = True

    @property
    def samples_actions(self) -> bool:
        return self.config.actions == "behaviour"

    def sampler(self, data: Batch, steps: int, world: ModelSource) -> Sampler:
        return _Countdown(data, self.config.batch_size, self.phases(steps)["policy"])

    def decide(self, rows: Batch) -> Tensor:
        """Sample candidate actions, and take the best by Qmin."""
        candidates = self.acting_samples(self.actor, rows, self.config.n_candidates)
        return best_of(candidates, self.scores(rows, candidates), "argmax", rows)

    def transformed(self, q: Tensor, baseline: Tensor, every: Tensor, batch: Batch) -> Tensor:
        """Turn each row's value `q` into a weight, by the config's `transform`.

        `baseline` is the state's value, and `every` has all candidates' values: [rows, count].
        """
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
        """Compute the weighted denoising loss of each row's action, or of its best candidate.

        With an `entropy_weight`, the policy also imitates uniform actions, with a smaller weight.
        """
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
    """A sampler that adds a column with the share of a phase that is still to come."""

    capturable = True

    def __init__(self, data: Batch, batch_size: int, phase: range) -> None:
        super().__init__(data, batch_size)
        self._phase, self._remaining = phase, data.rewards.new_ones(batch_size)

    def prepare(self, step: int, repeat: Repeat) -> None:
        self._remaining.fill_((self._phase.stop - step) / len(self._phase))

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        return replace(super().sample(step, stream), extras={_REMAINING: self._remaining})

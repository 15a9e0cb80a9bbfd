"""QVPO: a diffusion policy that clones with Q-weights, offline and online."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import torch
from d3rlpy.serializable_config import DynamicConfig
from pydantic import Field
from torch import Tensor

from cl_orl.algos.common.critics import q_values
from cl_orl.algos.generative.config import PathName
from cl_orl.algos.generative.presets import FINE_CLONING, QUICK_IN_SAMPLE
from cl_orl.algos.generative.selection import best_of
from cl_orl.algos.generative.weighted import Weighted, WeightedConfig
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count
from cl_orl.core.groups import Group, Losses, TargetLink
from cl_orl.core.sampler import REMAINING, ModelSource, Repeat, Sampler
from cl_orl.errors import UsageError
from cl_orl.nets.denoiser import Denoiser
from cl_orl.settings import SPARSE_REWARD, STEP_COST

_UNIFORM_ACTIONS = 10


@dataclass
class OnlineConfig(DynamicConfig):
    """How `QVPO` learns while it interacts. The defaults are the paper's.

    Args:
        n_explore: It explores with the best of so many samples.
        n_target: The critics' targets take the best of so many samples of the target actor.
        n_samples: The samples in each state, from which the policy learns.
        n_chosen: How many of those, the best, it imitates.
        n_uniform: The uniform actions that it imitates too, to keep up its entropy.
        entropy_weight: Their weight, which falls to a tenth of this over the interaction.
        refine_steps: The steps of Adam by which each chosen action first climbs Qmin.
        refine_rate: Their learning rate.
        temperature: Scales the noise of all these samples.
        normalise_weights: Whether the weights are divided by their mean, so that the rewards'
            scale does not change the balance with a strategy's losses.
        actor_period: The policy is trained once in so many updates.
    """

    n_explore: Count = 4
    n_target: Count = 4
    n_samples: Count = 64
    n_chosen: Count = 1
    n_uniform: Count = _UNIFORM_ACTIONS
    entropy_weight: float = 0.02
    refine_steps: Annotated[int, Field(ge=0, le=1000)] = 0
    refine_rate: float = 0.03
    temperature: float = 1.0
    normalise_weights: bool = False
    actor_period: Count = 1

    def __post_init__(self) -> None:
        if self.n_chosen > self.n_samples:
            raise UsageError("algo.online.n_chosen cannot be above algo.online.n_samples.")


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
        online: Its settings under `--online`, where of the above only `n_candidates` and the
            transform's apply.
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
    online: OnlineConfig = field(default_factory=OnlineConfig)


class QVPO(Weighted[QVPOConfig]):
    """QVPO: a diffusion policy that clones actions weighted by Q.

        Offline: L_actor = (w / mean w + weight_floor) * denoising loss of (s, a)
        Online:  L_actor = w * denoising loss of (s, a*), with a* the best of its own samples

    By default w = max(Q - V(s), 0). Offline, the critics are IQL's, and are trained before the
    policy. Online, which is the paper's method, V(s) is the mean Q of the samples, and the critics
    back up the best of the target actor's. The policy acts by sampling several candidates, and
    taking the best by Q.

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
            "algo.online.n_target": 2,
            "algo.online.n_samples": 4,
            "algo.online.n_uniform": 1,
            "algo.online.refine_steps": 3,
            "algo.online.normalise_weights": True,
            "algo.online.actor_period": 2,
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
    target_actor: Denoiser
    """It exists only while the learner interacts."""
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
        """Compute the weighted denoising loss of each row's action, or of its best candidate."""
        if self.is_interacting:
            return self.online_actor_loss(batch)
        if self.samples_actions:
            candidates, every = self.candidates(batch)
            actions, baseline = best_of(candidates, every, "argmax", batch), every.mean(1)
        else:
            actions, every = batch.actions, self.target_values(batch).unsqueeze(1)
            baseline = self.state_values(batch.observations, batch.task)
        raw = self.transformed(every.amax(1), baseline, every, batch)
        weights = raw / (batch.task_mean(raw) + 1e-6) + self.config.weight_floor
        entropy = self.config.entropy_weight, _UNIFORM_ACTIONS
        losses, errors = self._imitation(batch, actions[:, None], weights[:, None], *entropy)
        return losses, {**errors, "advantage_weight": raw}

    def _imitation(
        self, batch: Batch, actions: Tensor, weights: Tensor, entropy: float, uniforms: int
    ) -> Losses:
        """The denoising loss of these actions and, with a smaller weight, of some uniform ones."""
        if entropy:
            uniform = self.padding.uniform(batch, uniforms)
            remaining = batch.extras.get(REMAINING, torch.zeros_like(batch.rewards))[0]
            spread = weights[:, :1] * entropy * remaining.clamp_min(0.1)
            actions = torch.cat([actions, uniform], dim=1)
            weights = torch.cat([weights, spread.expand(-1, uniforms)], 1)
        if (count := actions.shape[1]) > 1:
            weights = weights / count
        return self.denoising_loss(self.actor, batch, actions, weights)

    # While it interacts.

    @property
    def learns_online(self) -> bool:
        return True

    @property
    def exploration_noise(self) -> float:
        return 0.0

    def interacting(self) -> "QVPO":
        twin = super().interacting()
        twin.target_actor = self.actor.copy()
        return twin

    def explore(self, rows: Batch) -> Tensor:
        candidates = self._own_samples(self.actor, rows, self.config.online.n_explore)
        return best_of(candidates, self.scores(rows, candidates), "argmax", rows)

    def next_values(self, batch: Batch) -> Tensor:
        """Offline V(s'), and online the largest Qbar_min among the target actor's samples."""
        if not self.is_interacting:
            return super().next_values(batch)
        actions = self._own_samples(
            self.target_actor, batch.successors(), self.config.online.n_target
        )
        values = q_values(self.target_critic, batch.next_observations, actions, batch.task)
        return values.amin(0).amax(1)

    def online_actor_loss(self, batch: Batch) -> Losses:
        """Compute the weighted denoising loss of the best of the policy's own samples."""
        online = self.config.online
        with torch.no_grad():
            candidates = self._own_samples(self.actor, batch, online.n_samples)
            every = self.scores(batch, candidates)
            values, places = every.topk(online.n_chosen)
            actions = candidates.gather(1, places[:, :, None].expand(-1, -1, candidates.shape[2]))
            if online.refine_steps:
                actions = self.refined(batch, actions)
                values = self.scores(batch, actions)
            each = [self.transformed(q, every.mean(1), every, batch) for q in values.unbind(1)]
            weights = raw = torch.stack(each, 1)
            if online.normalise_weights:
                weights = raw / (batch.task_mean(raw.mean(1))[:, None] + 1e-6)
        entropy = online.entropy_weight, online.n_uniform
        losses, errors = self._imitation(batch, actions, weights, *entropy)
        return losses, {**errors, "advantage_weight": raw}

    def refined(self, rows: Batch, actions: Tensor) -> Tensor:
        """These actions after `refine_steps` steps of Adam up Qmin, within their bounds."""
        online = self.config.online
        mean = square = torch.zeros_like(actions)
        for step in range(1, online.refine_steps + 1):
            with torch.enable_grad():
                held = actions.detach().requires_grad_()
                slope = torch.autograd.grad(self.scores(rows, held).sum(), held)[0]
            mean, square = mean.lerp(slope, 0.1), square.lerp(slope.square(), 0.001)
            size = (square / (1 - 0.999**step)).sqrt() + 1e-5
            actions = actions.addcdiv(mean, size, value=online.refine_rate / (1 - 0.9**step))
            actions = self.masked(actions.clamp(-1.0, 1.0), rows.task)
        return actions

    def _own_samples(self, actor: Denoiser, rows: Batch, count: int) -> Tensor:
        return self.generate(actor, rows, count, temperature=self.config.online.temperature)

    def groups(self) -> list[Group]:
        *others, actor = super().groups()
        period = self.config.online.actor_period if self.is_interacting else 1
        return [*others, replace(actor, period=period)]

    def target_links(self) -> list[TargetLink]:
        if not self.is_interacting:
            return super().target_links()
        return [*super().target_links(), TargetLink(self.target_actor, self.actor, self.config.tau)]


class _Countdown(Sampler):
    """A sampler that adds a column with the share of a phase that is still to come."""

    capturable = True

    def __init__(self, data: Batch, batch_size: int, phase: range) -> None:
        super().__init__(data, batch_size)
        self._phase, self._remaining = phase, data.rewards.new_ones(batch_size)

    def prepare(self, step: int, repeat: Repeat) -> None:
        self._remaining.fill_((self._phase.stop - step) / len(self._phase))

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        return replace(super().sample(step, stream), extras={REMAINING: self._remaining})

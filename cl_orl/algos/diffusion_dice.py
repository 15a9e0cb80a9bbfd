"""Diffusion-DICE: a diffusion model of the data, guided towards the better actions."""

from dataclasses import dataclass, field
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cl_orl.algos.common.critics import critic_group, critic_td_loss, new_critic, q_values
from cl_orl.algos.common.in_sample import InSample
from cl_orl.algos.generative.config import InSampleConfig
from cl_orl.algos.generative.learner import Generative, share_out
from cl_orl.algos.generative.presets import QUICK_IN_SAMPLE
from cl_orl.algos.generative.selection import Selection, best_of
from cl_orl.algos.generative.solver import Estimate, Level
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count, Positive, Share
from cl_orl.core.groups import Group, Losses
from cl_orl.core.sampler import ModelSource, Sampler
from cl_orl.errors import UsageError
from cl_orl.nets.denoiser import Denoiser, DenoiserConfig
from cl_orl.settings import SPARSE_REWARD, STEP_COST


@dataclass
class DiffusionDICEConfig(InSampleConfig):
    """The settings of `DiffusionDICE`, beside those of `InSampleConfig` and its bases.

    Args:
        batch_size: The rows in an update of the critics and the guidance.
        behaviour_batch_size: The rows in an update of the actor, which is trained first.
        alpha: The weight of the divergence from the data. Smaller is greedier.
        normalise_q: Whether Q is divided by its mean size, so that `alpha` suits any reward scale.
        guidance: The layers of the guidance network g.
        guidance_scale: The factor on the gradient of g while sampling.
        n_noisy_copies: The noisy copies of each action on which g is trained.
        n_candidates: The actions that the policy samples in each state when it acts.
        selection: Whether it takes the best of them (`argmax`), or draws from a `softmax` of Q.
        n_selection_critics: The size of a further ensemble, `judges`, whose mean scores the
            candidates. With 0, the usual critics score them.
    """

    batch_size: int = 512
    behaviour_batch_size: int = 4096
    behaviour_share: Share = 0.375
    actor_learning_rate: float = 1e-4
    beta_max: Positive = 20.0
    n_timesteps: Count = 15
    discrete_time: bool = False
    eta: Share = 0.0
    clip_sample: bool = False
    second_order: bool = True
    alpha: Positive = 0.5
    normalise_q: bool = False
    guidance: DenoiserConfig = field(default_factory=lambda: DenoiserConfig((256,) * 4, "swish"))
    guidance_scale: float = 4.0
    n_noisy_copies: Count = 16
    n_candidates: Count = 32
    selection: Selection = "argmax"
    n_selection_critics: Annotated[int, Field(ge=0, le=100)] = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.process().path.keeps_signal:
            raise UsageError("Diffusion-DICE guides a score model: its path is vp or cosine.")


class DiffusionDICE(Generative[DiffusionDICEConfig], InSample[DiffusionDICEConfig]):
    """Diffusion-DICE: a diffusion model of the data, guided towards the best policy's actions.

        L_actor = denoising loss of (s, a)
        L_value = V(s) / alpha + f*(y), where y = (Qbar_min(s, a) - V(s)) / alpha
        L_critic = sum_i (Q_i(s, a) - r - gamma V(s'))^2
        L_guidance = w exp(-g(x_t, t, s)) + g(x_t, t, s), where w = f*'(y)

    f*(y) is y^2 / 4 + y for y >= 0, and exp(y) - 1 below. So w is how much more often the best
    policy takes an action than the data does, and g learns log E[w | x_t, s]. The policy adds the
    gradient of g to the actor's score, samples several candidates, and chooses one by Q.

    Mao et al., "Diffusion-DICE: In-Sample Diffusion Guidance for Offline Reinforcement
    Learning", 2024.

    Args:
        config: A `DiffusionDICEConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = DiffusionDICEConfig
    search_space = {"algo.alpha": "within:5", "algo.guidance_scale": "within:4"}
    presets = {
        "quick": QUICK_IN_SAMPLE
        | {
            "steps": 20_000,
            "algo.behaviour_share": 0.7,
            "algo.behaviour_batch_size": 128,
            "algo.guidance.hidden_units": (128, 128),
            "algo.guidance_scale": 0.5,
            "algo.n_timesteps": 7,
            "algo.n_noisy_copies": 2,
            "algo.n_candidates": 4,
            "algo.alpha": 0.05,
            "algo.normalise_q": True,
            "algo.n_selection_critics": 0,
        },
        SPARSE_REWARD: STEP_COST,
        "paper": {
            "steps": 1_600_000,
            "reward_scale": "range",
            "algo.value_encoder_factory.use_layer_norm": True,
            "algo.critic_optim_factory.type": "adam_w",
            "algo.critic_optim_factory.weight_decay": 1e-4,
        },
    }
    capturable = True
    bfloat16_steps = 20_000
    fixed = ("path_noise", "pairing_state_cost")
    critic_phase = "guidance"

    def build(self) -> None:
        Generative.build(self)
        InSample.build(self)
        self.guidance = Denoiser(self.config.guidance, self.layout, outputs=1)
        if self._has_judges:
            self.judges = new_critic(self.config, self.layout, self.config.n_selection_critics)

    @property
    def _has_judges(self) -> bool:
        return self.config.n_selection_critics > 0 and self.config.n_candidates > 1

    def phases(self, steps: int) -> dict[str, range]:
        return share_out(steps, {"behaviour": self.config.behaviour_share}, "guidance")

    def sampler(self, data: Batch, steps: int, world: ModelSource) -> Sampler:
        other_sizes = {self.phases(steps)["behaviour"]: self.config.behaviour_batch_size}
        return Sampler(data, self.config.batch_size, other_sizes)

    def guided(self, rows: Batch) -> Estimate:
        """The actor's estimate of the action, with the scaled gradient of g added to its score."""
        unguided, given = (
            self.estimate(self.actor, rows),
            self.guidance.given(rows.observations, rows.task),
        )
        time_terms = given.time_terms(times := self.solver.times(self.layout.device)).unbind()

        def implied_action(x: Tensor, level: Level) -> Tensor:
            # The action moves by S^2 / A times the slope in x, and g takes A x.
            now = times[level.number], time_terms[level.number]
            slope = self.masked(given.slope(level.signal * x, *now), rows.task)
            return unguided(x, level).add(slope, alpha=self.config.guidance_scale * level.noise**2)

        return implied_action

    def decide(self, rows: Batch) -> Tensor:
        """Sample candidate actions with guidance, and choose one by the critics' mean."""
        candidates = self.acting_samples(self.guided(rows), rows, self.config.n_candidates)
        critic = self.judges if self._has_judges else self.critic
        scores = q_values(critic, rows.observations, candidates, rows.task).mean(0)
        return best_of(candidates, scores, self.config.selection, rows)

    def alpha(self, batch: Batch) -> Tensor | float:
        """The weight of the divergence, times the mean size of Q under `normalise_q`."""
        size = (
            batch.mean_abs_per_task(self.target_values(batch)) if self.config.normalise_q else 1.0
        )
        return self.config.alpha * size

    def value_loss(self, batch: Batch) -> Losses:
        """Compute V(s) / alpha + f*(y), with y = (Qbar_min(s, a) - V(s)) / alpha."""
        values = self.state_values(batch.observations, batch.task)
        alpha = self.alpha(batch)
        y = (self.target_values(batch) - values) / alpha
        # The unused branch must not overflow: its gradient would be 0 * inf.
        conjugate = torch.where(y >= 0, y * y / 4 + y, y.clamp_max(0).expm1())
        # Times alpha^2, which moves no optimum and keeps a changing alpha from unsettling Adam.
        return alpha * (values + alpha * conjugate), {"mean_value": values}

    def ratios(self, batch: Batch) -> Tensor:
        """w = f*'(y): how much more often the best policy takes each action than the data does."""
        y = self.advantages(batch) / self.alpha(batch)
        return torch.where(y >= 0, y / 2 + 1, y.clamp_max(0).exp()).clamp(1e-40, 100)

    def guidance_inputs(self, rows: Batch, uniform: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs of g: the noisy action x_t times the signal's scale A(t), and the time t.

        That factor makes the gradient in x_t fade with the signal, as the true gradient does.
        """
        x, times = self.noisy_actions(rows, uniform, z)
        return self.process.path.scales(times)[0].unsqueeze(2) * x, times

    def guidance_loss(self, batch: Batch) -> Losses:
        """Compute w exp(-g) + g, times a constant that keeps the exponential from overflowing."""
        z = self.noise(batch, self.config.n_noisy_copies)
        inputs = self.guidance_inputs(batch, batch.uniform(1), z)
        g = self.guidance(*inputs, batch.observations, batch.task).squeeze(2)
        exponents = (g.detach() + 80).clamp_max(0) - g
        shift = batch.task_max(exponents.detach().amax(1)).clamp_min(-1).unsqueeze(1)
        ratios = self.ratios(batch)
        losses = ratios.unsqueeze(1) * (exponents - shift).exp() + (-shift).exp() * g
        return losses.mean(1), {"advantage_weight": ratios}

    def judges_loss(self, batch: Batch) -> Tensor:
        """Compute the TD loss of the critics that choose among the candidates. It logs nothing."""
        return critic_td_loss(self.judges, batch, self.next_values(batch), self.config.gamma)[0]

    def groups(self) -> list[Group]:
        config, phase = self.config, self.critic_phase
        groups = [self.denoiser_group("actor", phase="behaviour"), *reversed(self.critic_groups())]
        if self._has_judges:
            groups.append(critic_group(self.judges, self.judges_loss, config, phase, "judges"))
        guidance = self.denoiser_group(
            "guidance",
            self.guidance_loss,
            self.guidance_inputs,
            phase=phase,
            learning_rate=config.critic_learning_rate,
            optimiser=config.critic_optim_factory,
        )
        return [*groups, guidance]

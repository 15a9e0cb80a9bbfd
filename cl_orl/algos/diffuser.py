"""Trajectory diffusion: plan the coming steps, and take the first."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NoReturn

import torch
from d3rlpy.models.encoders import EncoderFactory, make_encoder_field
from pydantic import Field
from torch import Tensor

from cl_orl.algos.generative.config import GenerativeConfig
from cl_orl.algos.generative.learner import Generative
from cl_orl.algos.generative.process import Process, SampleProcess
from cl_orl.algos.generative.solver import Level
from cl_orl.core.batch import Batch
from cl_orl.core.episodes import returns_to_go
from cl_orl.core.field_types import Count, Positive, Share
from cl_orl.core.groups import Group, Losses
from cl_orl.core.speed import SpeedHints
from cl_orl.core.windows import Window, windows_of
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network
from cl_orl.nets.unet import TemporalUNet, UNetConfig

_ABOVE_TARGET = "above_target"


@dataclass
class DiffuserConfig(GenerativeConfig):
    """The settings of trajectory diffusion, beside `GenerativeConfig`'s.

    Args:
        prediction: Beside the usual choices, `sample` is the clean window. A small network learns
            that far sooner, since it need not pass the noise through.
        unet: The sizes of the denoiser.
        horizon: The steps in a window, K.
        training_timesteps: The levels of noise in training. Sampling takes `n_timesteps`.
        first_step_weight: How much more the loss counts what decides the action that is taken.
        condition_dropout: The share of windows that are learned without their condition.
        guidance_scale: Sampling follows F_0 + guidance_scale (F - F_0), where F_0 has no condition.
        inverse_dynamics: Whether it plans states alone, given a return, and infers the action.
        target_quantile: With `inverse_dynamics`, the discounted return to ask for, as a quantile
            of those in the task's data.
        inverse_encoder_factory: The hidden layers of the inverse dynamics model.
    """

    batch_size: int = 64
    path: Literal["vp", "cosine", "gvp", "linear"] = "cosine"
    prediction: Literal["auto", "noise", "velocity", "sample"] = "auto"  # type: ignore[assignment]
    n_timesteps: Count = 10
    eta: Share = 0.0
    clip_sample: bool = False
    unet: UNetConfig = field(default_factory=UNetConfig)
    horizon: Annotated[int, Field(ge=2, le=512)] = 48
    training_timesteps: Count = 200
    first_step_weight: Positive = 1.0
    condition_dropout: Share = 0.25
    guidance_scale: float = 1.2
    inverse_dynamics: bool = False
    target_quantile: Share = 0.9
    inverse_encoder_factory: EncoderFactory = make_encoder_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.unet.check(self.horizon)
        if self.guidance_scale != 1 and not self.condition_dropout:
            raise UsageError(
                "algo.guidance_scale needs windows that are learned without their condition. Set "
                "algo.condition_dropout=0.25 too."
            )

    def process(self) -> Process:
        process = self.process_with(self.training_timesteps)
        return SampleProcess(**vars(process)) if self.prediction == "sample" else process


class Diffuser(Generative[DiffuserConfig]):
    """Diffuser: a diffusion over the next K states and actions, which plans anew at every step.

        L = weighted mean (F(x_t, t, s, c) - target)^2, where x_t = A(t) x + S(t) z

    The window x begins at the known state s, and the condition c names the task. With
    `inverse_dynamics`, x has states alone, c has their return too, and the action is f(s, s') for
    the planned next state s'. A second network learns f by its squared error.

    Hu et al., "Continual Diffuser (CoD): Mastering Continual Offline RL with Experience
    Rehearsal", 2024. With `--replay orl` this is CoD.

    Args:
        config: A `DiffuserConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = DiffuserConfig
    search_space = {"algo.first_step_weight": "within:3", "algo.temperature": "0.25..1"}
    presets = {
        "quick": {
            "steps": 6_000,
            "algo.batch_size": 128,
            "algo.unet.hidden_units": (96,),
            "algo.unet.blocks": 1,
            "algo.unet.kernel_size": 3,
            "algo.unet.activation": "swish",
            "algo.horizon": 2,  # Longer windows cost more, and fewer of them fit in memory.
            "algo.actor_learning_rate": 3e-3,
            "algo.cosine_decay": True,
            "algo.prediction": "sample",
            "algo.first_step_weight": 30.0,
            "algo.n_timesteps": 2,
            "algo.temperature": 0.5,
            "algo.condition_dropout": 0.0,
            "algo.guidance_scale": 1.0,
        },
        "paper": {"steps": 250_000, "heads": "one_hot"},
    }
    capturable = True
    unused = ("replay_critic", "replay_model")
    fixed = (
        *("denoiser", "path_noise", "pairing_state_cost"),
        *("discrete_time", "clip_sample", "second_order"),
    )
    speed_hints = SpeedHints(acts_in_steps=True, acts_slowly=True)
    rehearsal_weight = 0.06
    stored_probes = 4
    actor: TemporalUNet  # type: ignore[assignment]

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.process, self.solver = config.process(), config.solver()
        states, actions = layout.observation_size, layout.action_size
        shape = config.horizon, states if config.inverse_dynamics else states + actions
        self.actor = TemporalUNet(config.unet, layout, shape, int(config.inverse_dynamics))
        if config.inverse_dynamics:
            self.inverse = Network(config.inverse_encoder_factory, 2 * states, actions, layout)

    @property
    def window_span(self) -> Window:
        return Window(after=self.config.horizon - 1)

    @property
    def needs_rewards(self) -> bool:
        return self.config.inverse_dynamics

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        if not self.config.inverse_dynamics:
            return {}
        returns = returns_to_go(data, episodes, self.config.gamma)
        quantiles = torch.searchsorted(returns.sort().values, returns, right=True) / len(data)
        return {_ABOVE_TARGET: quantiles - self.config.target_quantile}

    def plan(self, rows: Batch) -> Tensor:
        """Sample a window from each row's state: [rows, K, size]."""
        config, times = self.config, self.solver.times(self.layout.device)
        conditions = self._conditions(rows, torch.zeros_like(rows.rewards))

        def estimate(x: Tensor, level: Level) -> Tensor:
            inputs = x, times[level.number], rows.observations, rows.task
            output = self.actor(*inputs, conditions)
            if config.guidance_scale != 1 and conditions.shape[1]:
                output = self.actor(*inputs, 0 * conditions).lerp(output, config.guidance_scale)
            return torch.add(x * level.from_x, output, alpha=level.from_output)

        def noise() -> Tensor:
            return config.temperature * self.noise(rows)

        return self.solver(estimate, noise(), noise).view(-1, *self.actor.shape)

    def decide(self, rows: Batch) -> Tensor:
        window = self.plan(rows)
        if self.config.inverse_dynamics:
            return self.inferred_actions(replace(rows, next_observations=window[:, 1]))
        return self.masked(window[:, 0, self.layout.observation_size :].clamp(-1, 1), rows.task)

    def inferred_actions(self, rows: Batch) -> Tensor:
        """f(s, s')."""
        pairs = torch.cat([rows.observations, rows.next_observations], dim=1)
        return self.masked(self.inverse(pairs, rows.task).squeeze(0).tanh(), rows.task)

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute the denoising loss over the real steps of each window."""
        (windows, mask), times = self._windows(batch), self.process.times(batch.uniform(1))
        x, target = self.process.noised(windows, times.unsqueeze(2), self.noise(batch))
        above = batch.extras.get(_ABOVE_TARGET, torch.zeros_like(batch.rewards))
        conditions = self._conditions(batch, above)
        if dropout := self.config.condition_dropout:
            conditions = conditions * (batch.uniform(1) >= dropout)
        output = self.actor(x, times, batch.observations, batch.task, conditions)
        squares = (self.process.prediction(output, x, times.unsqueeze(2)) - target).square()
        real = squares.view(-1, *self.actor.shape) * mask.unsqueeze(2)
        errors = self.sample_error(real.flatten(1), batch.task)
        return errors, {"denoising_error": errors}

    def inverse_loss(self, batch: Batch) -> Tensor:
        """Compute mean (f(s, s') - a)^2."""
        return self.action_error(self.inferred_actions(batch), batch)

    def groups(self) -> list[Group]:
        actor = self.denoiser_group("actor", self.actor_loss)
        if not self.config.inverse_dynamics:
            return [actor]
        own = {"network": self.inverse, "loss": self.inverse_loss, "output": self.inferred_actions}
        return [actor, replace(actor, name="inverse_dynamics", distillation=None, **own)]  # type: ignore[arg-type]

    @property
    def sample_size(self) -> int:
        return self.actor.outputs

    def without_padding(self, samples: Tensor, task: Tasks) -> Tensor:
        return samples  # It learns the padding's zeros like any other numbers.

    def sample_error(self, squares: Tensor, task: Tasks) -> Tensor:
        """The known first state does not count. The first action, or next state, counts more."""
        first, places = (
            self.layout.observation_size,
            torch.arange(self.sample_size, device=squares.device),
        )
        last = first + (first if self.config.inverse_dynamics else self.layout.action_size)
        weights = (places >= first) * (1 + (self.config.first_step_weight - 1) * (places < last))
        return (squares * (weights / weights.sum())).sum(-1)

    def noisy_actions(self, rows: Batch, uniform: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        times = self.process.times(uniform)
        return self.process.noised(self._windows(rows)[0], times.unsqueeze(2), z).x, times

    def log_likelihood(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UsageError("diffuser models whole windows, so it has no likelihood of an action.")

    def _windows(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """Each row's window x as [rows, 1, size], and which of its steps are real."""
        windows = windows_of(rows, self.window_span)
        actions = [] if self.config.inverse_dynamics else [windows.actions]
        return torch.cat([windows.observations, *actions], 2).flatten(1).unsqueeze(1), windows.mask

    def _conditions(self, rows: Batch, above_target: Tensor) -> Tensor:
        numbers = above_target.unsqueeze(1).expand(-1, self.actor.conditions)
        return self.actor.condition(numbers, rows.task)

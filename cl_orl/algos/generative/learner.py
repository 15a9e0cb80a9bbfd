"""The base of the learners whose policy is a diffusion or a flow."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from d3rlpy.algos import QLearningAlgoBase
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.wrapped import wrapped
from cl_orl.algos.generative import likelihood
from cl_orl.algos.generative.config import GenerativeConfig
from cl_orl.algos.generative.distillation import Probes, probe_distillation, probe_outputs
from cl_orl.algos.generative.solver import Estimate, Level
from cl_orl.algos.generative.transport import transported
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, Losses, LossFunction
from cl_orl.core.learner import Learner
from cl_orl.core.speed import SpeedHints
from cl_orl.errors import UsageError
from cl_orl.nets.denoiser import Denoiser
from cl_orl.nets.layout import Tasks

Config = TypeVar("Config", bound=GenerativeConfig)

# Samples that are denoised together: few enough for a CPU's cache, or to bound a GPU's memory.
_CPU_SAMPLES, _GPU_SAMPLES = 1024, 65_536


class Generative(Learner[Config]):
    """The base of learners whose `actor` is a denoiser: a diffusion or a flow over actions.

    A subclass writes `groups`, and `decide` if it acts with more than one plain sample. Where
    each state has several actions, their shape is [rows, count, size].
    """

    capturable = True
    rehearsal_weight = 0.3
    stored_probes = 16
    """At how many noisy samples a strategy stores the denoiser's output for each kept row."""

    def build(self) -> None:
        self.process, self.solver = self.config.process(), self.config.solver()
        self.actor = Denoiser(self.config.denoiser, self.layout)

    @property
    def speed_hints(self) -> SpeedHints:
        return SpeedHints(
            stays_on_device=not self.config.transports,
            acts_in_steps=True,
            acts_slowly=self.n_candidates > 1,
        )

    @property
    def n_candidates(self) -> int:
        """How many actions `decide` draws for each state."""
        return getattr(self.config, "n_candidates", 1)

    def decide(self, rows: Batch) -> Tensor:
        """The policy's actions in the states of these rows: by default, one sample each."""
        return self.acting_samples(self.actor, rows).squeeze(1)

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        rows = Batch.of_states(observations, self.layout.tasks_of(task, len(observations)), stream)
        return self.in_pieces(self.decide, rows, self.n_candidates)

    def in_pieces(self, function: Callable[[Batch], Tensor], rows: Batch, count: int) -> Tensor:
        """Compute `function(rows)` in pieces of bounded size. It draws `count` actions a row."""
        at_once = max(1, (_CPU_SAMPLES if rows.rewards.is_cpu else _GPU_SAMPLES) // count)
        if len(rows) <= at_once:
            return function(rows)
        return torch.cat([function(piece) for piece in rows.pieces(at_once)])

    def noise(self, rows: Batch, count: int = 1) -> Tensor:
        """Draw the Gaussian noise z for `count` actions in each state."""
        size = self.sample_size
        return self.without_padding(rows.noise(count * size).view(-1, count, size), rows.task)

    @property
    def sample_size(self) -> int:
        """How many numbers the denoiser generates at once: by default, an action's."""
        return self.layout.action_size

    def without_padding(self, samples: Tensor, task: Tasks) -> Tensor:
        """These samples, with zeros where their task is padded."""
        return self.masked(samples, task)

    def sample_error(self, squares: Tensor, task: Tasks) -> Tensor:
        """The error of a sample, from the squared error of each of its numbers."""
        return self.padding.mean(squares, task)

    def estimate(self, network: Denoiser, rows: Batch) -> Estimate:
        """The function that tells the solver which action this network expects behind each x_t.

        The parts of the network that read only the states or the times are computed here, once.
        """
        given = network.given(rows.observations, rows.task)
        time_terms = given.time_terms(times := self.solver.times(self.layout.device)).unbind()

        def implied_action(x: Tensor, level: Level) -> Tensor:
            output = self.masked(given(x, times[level.number], time_terms[level.number]), rows.task)
            return torch.add(x * level.from_x, output, alpha=level.from_output)

        return implied_action

    def generate(
        self,
        model: Denoiser | Estimate,
        rows: Batch,
        count: int = 1,
        start: Tensor | None = None,
        temperature: float = 1.0,
    ) -> Tensor:
        """Sample `count` actions for each state, from the noise `start` or from new noise."""

        def noise() -> Tensor:
            z = self.noise(rows, count)
            return z if temperature == 1 else temperature * z

        estimate = self.estimate(model, rows) if isinstance(model, Denoiser) else model
        return self.solver(estimate, noise() if start is None else start, noise).clamp(-1.0, 1.0)

    def acting_samples(self, model: Denoiser | Estimate, rows: Batch, count: int = 1) -> Tensor:
        """The samples that the policy acts with, which are drawn at its `temperature`."""
        return self.generate(model, rows, count, temperature=self.config.temperature)

    def denoising_loss(
        self,
        network: Denoiser,
        rows: Batch,
        actions: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Losses:
        """Compute sum_k w_k mean (F(x_t, t, s) - target)^2 over each row's actions a_k.

        Args:
            network: The denoiser F.
            rows: The states, and the source of the noise.
            actions: [rows, count, size]. By default each row has its own action.
            weights: The w_k, as [rows, count]. By default they are 1.
        """
        actions = rows.actions.unsqueeze(1) if actions is None else actions
        count, config = actions.shape[1], self.config
        times, z = self.process.times(rows.uniform(count)), self.noise(rows, count)
        if config.transports:
            z, weights = transported(rows, actions, z, weights, config.pairing_state_cost)
        t = times.unsqueeze(2)
        blur = None if self.process.path.blur(t) is None else self.noise(rows, count)
        x, target = self.process.noised(actions, t, z, blur)
        predicted = self.process.prediction(network(x, times, rows.observations, rows.task), x, t)
        errors = self.padding.mean((predicted - target).square(), rows.task)
        name = "denoising_error" if network is self.actor else "behaviour_denoising_error"
        return (errors if weights is None else errors * weights).sum(1), {name: errors}

    def noisy_actions(self, rows: Batch, uniform: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Mix the rows' actions with the noise `z`, at times from `uniform`. Return x_t and t."""
        times = self.process.times(uniform)
        return self.process.noised(rows.actions.unsqueeze(1), times.unsqueeze(2), z).x, times

    def denoiser_group(
        self,
        name: str,
        loss: LossFunction | None = None,
        probes: Probes | None = None,
        **settings: Any,
    ) -> Group:
        """The group that trains the denoiser in the attribute `name`.

        Args:
            name: The attribute, and the group's name.
            loss: By default, the denoising loss of the data's actions.
            probes: Makes the inputs on which strategies distil it. By default, noisy actions.
            settings: Further arguments of `Group`.
        """
        network, config, probes = getattr(self, name), self.config, probes or self.noisy_actions
        usual: dict[str, Any] = {
            "learning_rate": config.actor_learning_rate,
            "optimiser": config.actor_optim_factory,
        }
        return Group(
            name,
            network,
            loss or (lambda rows: self.denoising_loss(network, rows)),
            output=lambda rows: probe_outputs(self, network, probes, rows),
            cosine_decay=config.cosine_decay,
            distillation=probe_distillation(self, network, probes),
            **usual | settings,
        )

    def log_likelihood(
        self, rows: Batch, estimator: likelihood.Estimator = "exact", steps: int = 100
    ) -> Tensor:
        """log p(a | s) under the actor's flow, before any guidance, selection or clipping."""
        given = self.actor.given(rows.observations, rows.task)

        def velocity(x: Tensor, t: Tensor) -> Tensor:
            return self.process.velocity(
                given(x.unsqueeze(1), t, given.time_terms(t)).squeeze(1), x, t
            )

        real = self.masked(torch.ones_like(rows.actions), rows.task)
        return likelihood.log_likelihood(velocity, rows.actions, real, estimator, steps)

    def to_d3rlpy(
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> QLearningAlgoBase[Any, Any]:
        return wrapped(self, task, scaler, action_scaler)


def share_out(steps: int, shares: Mapping[str, float], last: str) -> dict[str, range]:
    """Divide a task's updates into phases with these shares. The `last` phase gets the rest."""
    if sum(shares.values()) >= 1:
        keys = " and ".join(f"algo.{name}_share" for name in shares)
        raise UsageError(f"No updates are left for the {last}. Lower {keys}.")
    if steps <= len(shares):
        raise UsageError(f"This learner has {len(shares) + 1} phases. Raise --steps to as many.")
    phases, start = {}, 0
    for later, (name, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
        phases[name] = range(start, min(start + max(1, round(share * steps)), steps - later))
        start = phases[name].stop
    return phases | {last: range(start, steps)}

"""The actor, temperature and critics of SAC (Haarnoja et al., 2018), for learners built on it."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from cl_orl.algos.common.as_d3rlpy import HasD3rlpyForm
from cl_orl.algos.common.critics import critic_group, new_critic, q_values
from cl_orl.algos.common.gaussian import kl_distillation, squashed_sample
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, Losses, TargetLink
from cl_orl.core.learner import Learner
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network
from cl_orl.nets.parameters import Constants

Config = TypeVar("Config", bound=Any)
Gaussian = tuple[Tensor, Tensor]
"""A mean and a log-std, before the tanh."""

QUICK: dict[str, Any] = {
    "algo.actor_encoder_factory.hidden_units": (128, 128),
    "algo.critic_encoder_factory.hidden_units": (128, 128),
    "algo.critic_encoder_factory.use_layer_norm": True,
    "algo.actor_learning_rate": 2e-3,
    "algo.critic_learning_rate": 1e-3,
    "algo.tau": 0.05,
    # So small a critic cannot single out an expert's actions, however long the actor follows it.
    "algo.cloning_weight": 0.02,
}
# A briefly trained critic is inaccurate, and needs a larger conservative penalty.
QUICK_CONSERVATIVE = {
    "algo.conservative_weight": 15.0,
    "algo.n_action_samples": 3,
    "algo.batch_size": 128,
}
PAPER_CONSERVATIVE = {
    "steps": 1_000_000,
    "algo.actor_encoder_factory.hidden_units": (256, 256, 256),
    "algo.critic_encoder_factory.hidden_units": (256, 256, 256),
}

_LEAST_LOG_STD, _MOST_LOG_STD = -20.0, 2.0


class Sample(NamedTuple):
    """Actions drawn from a policy, and their log-densities under it."""

    actions: Tensor
    """[rows, count, size]"""
    log_densities: Tensor
    """[rows, count]"""


class SoftActorCritic(Learner[Config], HasD3rlpyForm):
    """The base of learners with SAC's tanh-Gaussian actor, and a learned temperature for each task.

    A subclass writes `critic_loss`. The config needs the fields of d3rlpy's `SACConfig`.
    """

    capturable = True
    fixed = ("q_func_factory",)
    rehearsal_weight = 0.5  # Its actor follows the critic alone, which has to stay accurate.
    policy_phase: str | None = None
    """The phase in which SAC's networks are trained. None is the whole task."""
    decays_actor_rate = False
    """Whether the actor's learning rate falls to zero along a cosine."""

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.actor = Network(
            config.actor_encoder_factory, layout.observation_size, 2 * layout.action_size, layout
        )
        self.critic = new_critic(config, layout)
        self.target_critic = self.critic.copy()
        self.temperature = Constants(torch.tensor([math.log(config.initial_temperature)]), layout)

    @abstractmethod
    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the critics' loss for each row, and its diagnostics."""

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        return self.masked(self.gaussian(observations, task)[0].tanh(), task)

    def gaussian(self, observations: Tensor, task: Tasks | Tensor) -> Gaussian:
        """The policy's mean and log-std in these states, before the tanh."""
        mean, log_std = self.actor(observations, task).squeeze(0).chunk(2, dim=1)
        return mean, log_std.clamp(_LEAST_LOG_STD, _MOST_LOG_STD)

    def sample(self, policy: Gaussian, batch: Batch, count: int = 1) -> Sample:
        """Draw `count` actions for each row, with the batch's noise."""
        noise = batch.noise(count * self.layout.action_size).view(len(batch), count, -1)
        drawn = squashed_sample(policy[0].unsqueeze(1), policy[1].unsqueeze(1), noise)
        actions, densities = (self.masked(x, batch.task) for x in drawn)
        return Sample(actions, densities.sum(2))

    def policy(self, batch: Batch) -> Gaussian:
        """pi(s), computed once in an update. It keeps its gradient for the actor's loss."""

        def tracked() -> Gaussian:
            with self.actor.trainable():
                return self.gaussian(batch.observations, batch.task)

        return self.once("policy", tracked)

    def next_policy(self, batch: Batch) -> Gaussian:
        """pi(s'), computed once in an update."""
        return self.once("next policy", lambda: self.gaussian(batch.next_observations, batch.task))

    def sampled_backup(self, batch: Batch, *, entropy: bool, best_of: int = 1) -> Tensor:
        """Compute the next state's value Qbar_min(s', a'), for the best of `best_of` sampled a'.

        With `entropy`, temperature * log pi(a' | s') is taken off.
        """
        actions, densities = self.sample(self.next_policy(batch), batch, best_of)
        values = q_values(self.target_critic, batch.next_observations, actions, batch.task).amin(0)
        if entropy:
            values = values - self.temperature(batch.task).exp() * densities
        return values.amax(1)

    def conservative_values(self, batch: Batch, count: int) -> tuple[Tensor, Tensor]:
        """Q_i(s, a), and logsumexp_j [Q_i(s, a_j) - log q(a_j)]: both [members, rows].

        There are `count` actions a_j from each proposal q: pi(s), pi(s') and the uniform one.
        """
        task = batch.task
        mean, log_std = self.policy(batch)
        now = self.sample((mean.detach(), log_std.detach()), batch, count)
        later = self.sample(self.next_policy(batch), batch, count)
        uniform = self.padding.uniform(batch, count)
        flat = torch.zeros_like(batch.rewards) - math.log(2) * self.padding.count(task)
        densities = [now.log_densities, later.log_densities, flat[:, None].expand(-1, count)]
        actions = torch.cat([batch.actions.unsqueeze(1), now.actions, later.actions, uniform], 1)
        values = q_values(self.critic, batch.observations, actions, task)
        logged, proposed = values.split([1, 3 * count], dim=2)
        return logged.squeeze(2), (proposed - torch.cat(densities, dim=1)).logsumexp(2)

    def _own_actions(self, batch: Batch) -> Sample:
        """One draw, from which first the temperature learns and then the actor."""
        return self.once("own actions", lambda: self.sample(self.policy(batch), batch))

    def temperature_loss(self, batch: Batch) -> Tensor:
        """Compute -temperature (log pi - d), which steers the entropy to -d for d actions."""
        densities = self._own_actions(batch).log_densities.detach().squeeze(1)
        shortfall = densities - self.padding.count(batch.task)
        return -self.temperature(batch.task).exp().squeeze(1) * shortfall

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute temperature * log pi(b | s) - Qmin(s, b), for a sampled action b.

        With a `cloning_weight` w, each real row adds w mean |Q| e / mean e, where e is the squared
        error of the policy's mean. That holds it firmly to precise data, and barely to noisy data.
        """
        actions, densities = self._own_actions(batch)
        values = q_values(self.critic, batch.observations, actions.squeeze(1), batch.task)
        temperature, values = self.temperature(batch.task).exp(), values.min(0).values
        logged = {"entropy": -densities.detach(), "temperature": temperature}
        losses = (temperature * densities).squeeze(1) - values
        if weight := getattr(self.config, "cloning_weight", 0.0):
            mean = self.masked(self.policy(batch)[0].tanh(), batch.task)
            errors = self.action_error(mean, batch) * self.is_real(batch)
            unit = batch.mean_abs_per_task(values) / batch.mean_abs_per_task(errors)
            losses = losses + weight * unit * errors
        return losses, logged

    def is_real(self, batch: Batch) -> Tensor | float:
        """1.0 for each row that comes from a dataset, and 0.0 for one that a model made."""
        return 1.0

    def coefficient_groups(self, name: str, loss: Any, rate: float, optimiser: Any) -> list[Group]:
        """The group that learns the logarithm in the attribute `name`, unless `rate` is zero."""
        constants = getattr(self, name)

        def output(rows: Batch) -> Tensor:
            values: Tensor = constants(rows.task).expand(len(rows), 1)
            return values

        settings: dict[str, Any] = {"role": "coefficient", "phase": self.policy_phase}
        return [Group(name, constants, loss, output, rate, optimiser, **settings)] if rate else []

    def groups(self) -> list[Group]:
        config = self.config
        critic = critic_group(self.critic, self.critic_loss, config, self.policy_phase)
        temperature = self.coefficient_groups(
            "temperature",
            self.temperature_loss,
            config.temp_learning_rate,
            config.temp_optim_factory,
        )
        actor = self.actor_group(
            self.actor,
            self.actor_loss,
            config.actor_learning_rate,
            config.actor_optim_factory,
            phase=self.policy_phase,
            cosine_decay=self.decays_actor_rate or getattr(config, "cosine_decay", False),
            distillation=kl_distillation(
                lambda rows: self.gaussian(rows.observations, rows.task), self.padding.mean
            ),
        )
        return [critic, *temperature, actor]

    def target_links(self) -> list[TargetLink]:
        rate = self.config.tau
        return [TargetLink(self.target_critic, self.critic, rate, phase=self.policy_phase)]

    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        return [
            (self.actor, [modules.policy]),
            (self.critic, list(modules.q_funcs)),
            (self.target_critic, list(modules.targ_q_funcs)),
        ]

    def d3rlpy_tensors(self, modules: Any, task: int) -> list[tuple[nn.Module, list[Tensor]]]:
        (policy, (*trunk, matrix, bias)), *critics = super().d3rlpy_tensors(modules, task)
        # d3rlpy has one layer for the mean, and another for the log-std.
        halves = [x for half in zip(matrix.chunk(2), bias.chunk(2), strict=True) for x in half]
        return [(policy, trunk + halves), *critics, (modules.log_temp, [self.temperature(task)])]

"""Critics that are trained on the dataset's actions alone, through a value network."""

from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

from cl_orl.algos.common.critics import critic_group, critic_td_loss, new_critic, q_values
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, Losses, TargetLink
from cl_orl.core.learner import Learner
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network

Config = TypeVar("Config", bound=Any)


class InSample(Learner[Config]):
    """The base of learners with IQL's critics, which evaluate only the data's actions.

    Q learns r + gamma V(s'), and V follows Qbar_min(s, a): by default, an expectile of it. The
    config needs the fields that d3rlpy's `IQLConfig` has for these two networks.
    """

    capturable = True
    critic_phase: str | None = None
    """The phase in which Q and V are trained. None is the whole task."""

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.critic = new_critic(config, layout)
        self.target_critic = self.critic.copy()
        self.value = Network(config.value_encoder_factory, layout.observation_size, 1, layout)

    def state_values(self, observations: Tensor, task: Tasks) -> Tensor:
        """V(s): [rows]."""
        return self.value(observations, task).view(-1)

    def target_values(self, batch: Batch) -> Tensor:
        """Qbar_min(s, a), the lowest of the target critics' values: [rows]."""
        arguments = (self.target_critic, batch.observations, batch.actions, batch.task)
        return self.once("target values", lambda: q_values(*arguments).amin(0))

    def advantages(self, batch: Batch) -> Tensor:
        """The advantage Qbar_min(s, a) - V(s): [rows]."""
        return self.target_values(batch) - self.state_values(batch.observations, batch.task)

    def next_values(self, batch: Batch) -> Tensor:
        """V(s'), which the losses of one update share: [rows]."""
        arguments = (batch.next_observations, batch.task)
        return self.once("next values", lambda: self.state_values(*arguments))

    def critic_loss(self, batch: Batch) -> Losses:
        """Compute the TD loss against r + gamma V(s')."""
        return critic_td_loss(self.critic, batch, self.next_values(batch), self.config.gamma)

    def value_loss(self, batch: Batch) -> Losses:
        """Compute the expectile loss |expectile - [u < 0]| u^2, where u is the advantage."""
        values = self.state_values(batch.observations, batch.task)
        advantages = self.target_values(batch) - values
        weights: Tensor = (self.config.expectile - (advantages < 0).float()).abs()
        return weights * advantages * advantages, {"mean_value": values}

    def critic_groups(self) -> list[Group]:
        """The groups that train the Q-functions, and then V."""
        critic = critic_group(self.critic, self.critic_loss, self.config, self.critic_phase)
        value = replace(
            critic,
            name="value",
            network=self.value,
            loss=self.value_loss,
            output=lambda rows: self.value(rows.observations, rows.task)[0],
        )
        return [critic, value]

    def target_links(self) -> list[TargetLink]:
        rate = self.config.tau
        return [TargetLink(self.target_critic, self.critic, rate, phase=self.critic_phase)]


def exponential_weights(advantages: Tensor, temperature: Tensor | float, cap: float) -> Tensor:
    """Compute the weights min(exp(temperature * advantage), cap)."""
    return (temperature * advantages).exp().clamp_max(cap)

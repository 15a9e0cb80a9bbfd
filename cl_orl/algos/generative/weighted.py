"""Weighted regression on a frozen IQL critic: the base of QVPO and GMPO."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

from cl_orl.algos.common.critics import q_values
from cl_orl.algos.common.in_sample import InSample
from cl_orl.algos.generative.config import InSampleConfig
from cl_orl.algos.generative.learner import Generative, share_out
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count, Share
from cl_orl.core.groups import Group, Losses
from cl_orl.nets.denoiser import Denoiser


@dataclass
class WeightedConfig(InSampleConfig):
    """The settings that QVPO and GMPO share, beside those of `InSampleConfig` and its bases.

    Args:
        expectile: The expectile of Q that V learns. 0.5 is the mean, and 1 would be the maximum.
        critic_share: The share of a task's updates that trains the critics.
        n_action_samples: The candidate actions that the behaviour model offers in each state.
    """

    actor_learning_rate: float = 1e-4
    expectile: float = 0.7
    critic_share: Share = 0.3
    n_action_samples: Count = 16


Config = TypeVar("Config", bound=WeightedConfig)


class Weighted(Generative[Config], InSample[Config]):
    """The base of generative learners that clone actions with weights from IQL's critics.

    A task has phases: a model of the data's behaviour if one is needed, the critics, the policy.
    """

    capturable = True
    critic_phase = "critic"

    @property
    @abstractmethod
    def samples_actions(self) -> bool:
        """Whether the policy learns from the behaviour model's actions, and not the data's."""

    @abstractmethod
    def actor_loss(self, batch: Batch) -> Losses:
        """Compute the policy's loss for each row, and its diagnostics."""

    def build(self) -> None:
        Generative.build(self)
        InSample.build(self)
        if self.samples_actions:
            self.behaviour = Denoiser(self.config.denoiser, self.layout)

    def phases(self, steps: int) -> dict[str, range]:
        first = {"behaviour": self.config.behaviour_share} if self.samples_actions else {}
        return share_out(steps, first | {"critic": self.config.critic_share}, "policy")

    def scores(self, rows: Batch, actions: Tensor) -> Tensor:
        """Qmin(s, a), for one action or several in each state."""
        return q_values(self.critic, rows.observations, actions, rows.task).amin(0)

    def candidates(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """The behaviour model's actions, and their `scores`."""
        actions = self.generate(self.behaviour, rows, self.config.n_action_samples)
        return actions, self.scores(rows, actions)

    def groups(self) -> list[Group]:
        first = (
            [self.denoiser_group("behaviour", phase="behaviour")] if self.samples_actions else []
        )
        actor = self.denoiser_group("actor", self.actor_loss, phase="policy")
        return [*first, *self.critic_groups(), actor]

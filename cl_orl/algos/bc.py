"""Behaviour cloning with a deterministic policy."""

from dataclasses import dataclass
from typing import Any

import torch
from d3rlpy.algos import BCConfig
from torch import Tensor, nn

from cl_orl.algos.common.as_d3rlpy import HasD3rlpyForm
from cl_orl.algos.common.cloning import QUICK_CLONING, CloningSettings, cloning_error
from cl_orl.algos.common.diagnostics import logged_as
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.nets.layout import Tasks
from cl_orl.nets.network import Network


@dataclass
class BCSettings(CloningSettings, BCConfig):
    """d3rlpy's `BCConfig`, and `CloningSettings`."""


class BC(Learner[BCConfig], HasD3rlpyForm):
    """Behaviour cloning: a deterministic policy pi that imitates the data's actions.

        L = mean over the action's entries of (pi(s) - a)^2

    Pomerleau, "ALVINN: An Autonomous Land Vehicle in a Neural Network", 1988.

    Args:
        config: A `BCSettings`. Of d3rlpy's fields it reads `batch_size`, `learning_rate`,
            `optim_factory` and `encoder_factory`, which describes the hidden layers.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = BCSettings
    presets = {
        "quick": QUICK_CLONING
        | {
            "steps": 6_000,
            "algo.learning_rate": 2e-3,
            # Two layers and larger batches cost as much, and do worse on a few episodes.
            "algo.encoder_factory.hidden_units": (256, 256, 256),
            "algo.batch_size": 128,
        },
        "paper": {"steps": 150_000, "algo.batch_size": 1024},
    }
    capturable = True
    bfloat16_steps = 3_000
    unused = ("replay_critic", "replay_model")
    fixed = ("gamma", "policy_type")
    needs_rewards = False

    def build(self) -> None:
        layout = self.layout
        self.actor = Network(
            self.config.encoder_factory, layout.observation_size, layout.action_size, layout
        )

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        return self.masked(self.actor(observations, task).squeeze(0).tanh(), task)

    def actor_loss(self, batch: Batch) -> Tensor:
        """Compute the cloning loss: mean (pi(s) - a)^2."""
        actions = self.act(batch.observations, batch.task)
        return cloning_error(self, actions, batch)

    def groups(self) -> list[Group]:
        actor = self.actor_group(
            self.actor,
            logged_as("cloning_error", self.actor_loss),
            self.config.learning_rate,
            self.config.optim_factory,
        )
        return [actor]

    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        return [(self.actor, [modules.imitator])]

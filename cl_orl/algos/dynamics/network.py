"""The networks of a dynamics ensemble, and their loss: Chua et al., "PETS", 2018."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.serializable_config import DynamicConfig
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad, softplus

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Distillation, Group
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.network import Network

COPIES = "bootstrap copies"
"""The extra column that says how often each member's resample has a row."""

_FIRST_BOUNDS = (0.5, -10.0)
_BOUND_PENALTY = 0.01
# From the first layer inwards; any further hidden layer has the last. Then the output layer's.
_HIDDEN_DECAYS, _HEAD_DECAY = (2.5e-5, 5e-5, 7.5e-5), 1e-4


@dataclass
class EnsembleConfig(DynamicConfig):
    """The settings of a dynamics ensemble: `algo.dynamics.*` in a run.

    Args:
        members: The number of networks.
        elites: How many of them make the rollouts: those with the lowest hold-out error.
        hidden_units: The width of each hidden layer.
        learning_rate: Adam's learning rate.
        batch_size: The rows in each member's update.
        patience: Fitting stops after this many epochs in which no member improves on the hold-out.
        max_epochs: It stops after this many epochs in any case. None is no limit.
    """

    members: Annotated[int, Field(ge=1, le=100)] = 7
    elites: int = 5
    hidden_units: Sequence[int] = (200, 200, 200, 200)
    learning_rate: float = 1e-3
    batch_size: int = 256
    patience: int = 5
    max_epochs: Annotated[int, Field(ge=1)] | None = None

    def __post_init__(self) -> None:
        if self.elites > self.members:
            raise UsageError(
                f"A dynamics ensemble of {self.members} members cannot have {self.elites} elites. "
                "Set `elites` too."
            )


class Examples(NamedTuple):
    """Transitions as the networks learn from them. There may be a set for each member."""

    inputs: Tensor
    """(s, a)"""
    outcomes: Tensor
    """(s' - s, r)"""
    known: Tensor
    """0.0 for each outcome that is padding, or that was not recorded."""
    terminals: Tensor


class Prediction(NamedTuple):
    """Each member's Gaussian over (s' - s, r), and its belief that the episode ends."""

    mean: Tensor
    """Of (s' - s, r): [members, rows, observation size + 1]."""
    log_variance: Tensor
    terminal_logits: Tensor
    """[members, rows]. They decide only where a task has no termination rule."""


class DynamicsNetwork(Network):
    """Swish networks from (s, a) to a diagonal Gaussian over (s' - s, r)."""

    def __init__(self, config: EnsembleConfig, layout: Layout) -> None:
        self.config, self.size = config, layout.observation_size + 1
        super().__init__(
            VectorEncoderFactory(list(config.hidden_units), "swish"),
            layout.observation_size + layout.action_size,
            2 * self.size + 1,
            layout,
            config.members,
            constants=torch.tensor(_FIRST_BOUNDS).repeat_interleave(self.size),
        )
        for matrix, bias in self.linear_layers():
            matrix.copy_(torch.randn(matrix.shape) / (2 * matrix.shape[-2] ** 0.5))
            bias.zero_()
        real = layout.real_columns("observations")
        everything = torch.ones(layout.tasks, self.size, device=layout.device)
        self._real = everything if real is None else pad(real, (0, 1), value=1.0)

    def real(self, task: Tasks) -> Tensor:
        """0.0 for each outcome that is only this task's padding, and otherwise 1.0."""
        return self._real[task.indices if isinstance(task, MixedTasks) else task]

    def predict(self, inputs: Tensor, task: Tasks, members: int | None = None) -> Prediction:
        """Predict the outcomes of (s, a). The log-variance stays between two learned bounds."""
        mean, raw, logits = self(inputs, task, members).split([self.size, self.size, 1], dim=2)
        high, low = self.constants(task).chunk(2, dim=1)
        return Prediction(
            mean, low + softplus(high - softplus(high - raw) - low), logits.squeeze(2)
        )

    def examples(self, rows: Batch) -> Examples:
        """Arrange these rows as the networks' inputs and targets."""
        changes = rows.next_observations - rows.observations
        # Some formats store no successor after a terminal, and the state stands in for it.
        recorded = 1 - rows.terminals * (changes == 0).all(1)
        known = pad(recorded[:, None].expand_as(changes), (0, 1), value=1.0) * self.real(rows.task)
        inputs = torch.cat([rows.observations, rows.actions], dim=1)
        return Examples(inputs, torch.column_stack([changes, rows.rewards]), known, rows.terminals)

    def losses(self, examples: Examples, task: Tasks) -> Tensor:
        """Compute each member's loss on each row: [members, rows].

        It is mean [(mean - y)^2 / variance + log variance], plus the terminal's cross-entropy.
        """
        mean, log_variance, logits = self.predict(examples.inputs, task)
        fit = torch.addcmul(
            log_variance, (mean - examples.outcomes).square(), (-log_variance).exp()
        )
        flags = examples.terminals.expand_as(logits)
        ending = binary_cross_entropy_with_logits(logits, flags, reduction="none")
        return ((fit * examples.known).sum(2) + ending) / self.size

    def bound_penalty(self, task: Tasks) -> Tensor:
        """0.01 sum (high - low), which keeps the bounds tight: [rows] or [1]."""
        high, low = self.constants(task).chunk(2, dim=1)
        return _BOUND_PENALTY * (high - low).sum(1)

    def row_losses(self, rows: Batch) -> Tensor:
        """The sum over members, each of which counts a row as often as its resample has it."""
        losses = self.losses(self.examples(rows), rows.task)
        if COPIES in rows.extras:
            losses = losses * rows.extras[COPIES].T
        return losses.sum(0) + self.bound_penalty(rows.task)

    def group(self, phase: str | None = None) -> Group:
        """The group that trains these networks, with a weight decay for each layer."""
        decays = self.copy()
        decays.weights.zero_()
        *hidden, (heads, _) = decays.linear_layers()
        for depth, (matrix, _) in enumerate(hidden):
            matrix.fill_(_HIDDEN_DECAYS[min(depth, len(_HIDDEN_DECAYS) - 1)])
        heads.fill_(_HEAD_DECAY)

        def means(rows: Batch) -> Tensor:
            return self.predict(self.examples(rows).inputs, rows.task).mean.movedim(0, 1).flatten(1)

        # Kept rows have the true outcomes, which are better targets than its old predictions.
        rehearsal = Distillation(
            lambda rows: rows.actions[:, :0], lambda rows, _: self.row_losses(rows)
        )
        return Group(
            "dynamics",
            self,
            self.row_losses,
            means,
            self.config.learning_rate,
            role="model",
            phase=phase,
            weight_decay=decays.weights,
            distillation=rehearsal,
        )

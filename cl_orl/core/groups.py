"""What a learner declares for the engine to do in an update."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from d3rlpy.optimizers import AdamFactory, OptimizerFactory
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.nets.parameters import Parameters
from cl_orl.nets.relu_stack import row_gradient_powers

_ROWS_AT_ONCE = 1024
Role = Literal["policy", "critic", "model", "coefficient"]


class Distillation(NamedTuple):
    """How a network is held to its former self, where the squared change of `output` won't do."""

    label: Callable[[Batch], Tensor]
    drift: Callable[[Batch, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Group:
    """A network that the engine trains: by which loss, how often and with which optimiser."""

    name: str
    network: Parameters
    loss: Callable[[Batch], Tensor]
    """One loss per row: [rows]."""
    output: Callable[[Batch], Tensor]
    """What the network computes for these rows, the same at every call: [rows, size]."""
    learning_rate: float
    optimiser: OptimizerFactory = field(default_factory=AdamFactory)
    """d3rlpy's `AdamFactory` or `AdamWFactory`."""
    period: int = 1
    """It is trained in updates 0, period, 2 * period... of its phase."""
    role: Role = "policy"
    """Strategies do not act on a coefficient, such as a temperature."""
    phase: str | None = None
    """The one of the learner's `phases` in which it is trained. None is the whole task."""
    cosine_decay: bool = False
    """Whether the learning rate falls to zero over the phase."""
    weight_decay: Tensor | None = None
    """An L2 coefficient for each weight, where the optimiser's single one won't do."""
    distillation: Distillation | None = None

    def gradient(self, batch: Batch) -> Tensor:
        """The flat gradient of the mean loss on these rows. Nothing is changed."""
        with torch.enable_grad(), self.network.trainable() as weights:
            return torch.autograd.grad(batch.average(self.loss(batch)), weights)[0]

    def row_gradients(
        self, rows: Batch, of: Callable[[Batch], Tensor] | None = None
    ) -> Iterator[Tensor]:
        """The flat gradient of each row's loss in turn, or of each number in `of(row)`."""
        for row in rows.pieces(1):
            with torch.enable_grad(), self.network.trainable() as weights:
                values = (of or self.loss)(row).flatten()
                gradients = [torch.autograd.grad(x, weights, retain_graph=True)[0] for x in values]
            yield from gradients

    def mean_gradient_power(self, rows: Batch, of: Callable[[Batch], Tensor], power: int) -> Tensor:
        """mean_rows sum |g| ** power, over the `row_gradients` g of `of`, which is [rows, size]."""
        total = torch.zeros_like(self.network.weights)
        for piece in rows.pieces(_ROWS_AT_ONCE):
            with torch.enable_grad(), self.network.trainable() as weights:
                at_once = row_gradient_powers(of(piece), weights, power)
            one_by_one = (gradient.abs() ** power for gradient in self.row_gradients(piece, of))
            for part in one_by_one if at_once is None else [at_once]:
                total += part
        return total / len(rows)

    def label(self, rows: Batch) -> Tensor:
        """What to store with these rows, so that `drift` can be measured later: [rows, size]."""
        return self.distillation.label(rows) if self.distillation else self.output(rows)

    def drift(self, rows: Batch, label: Tensor) -> Tensor:
        """How far the network has moved on each row since it gave this `label`: [rows]."""
        if self.distillation:
            return self.distillation.drift(rows, label)
        return (self.output(rows) - label).square().mean(1)


@dataclass(frozen=True, eq=False)
class TargetLink:
    """Every `period` updates of its phase, `target` moves this `rate` of the way to `source`."""

    target: Parameters
    source: Parameters
    rate: float
    period: int = 1
    phase: str | None = None
    start: int = 0
    """It stays still for this many updates first."""

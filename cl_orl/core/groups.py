"""What a learner or a strategy declares for the trainer to do in an update."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from d3rlpy.optimizers import AdamFactory, OptimizerFactory
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.kernels import elementwise
from cl_orl.kernels.launch import takes
from cl_orl.nets.averages import row_means
from cl_orl.nets.layer_stack import row_gradient_powers
from cl_orl.nets.modules import as_network
from cl_orl.nets.parameters import Parameters, flat_gradients

_ROWS_AT_ONCE = 1024
Role = Literal["policy", "critic", "model", "coefficient"]
Diagnostics = Mapping[str, Tensor]
"""Values for the training logs, by name. The mean of each is logged."""
Losses = tuple[Tensor, Diagnostics]
"""One loss for each row, and diagnostics such as the mean Q."""
LossFunction = Callable[[Batch], Tensor | Losses]


class _RowLosses:
    """A loss function that gives only its losses, whether or not it has diagnostics too."""

    def __init__(self, function: LossFunction) -> None:
        self.function: LossFunction = (
            function.function if isinstance(function, _RowLosses) else function
        )

    def __call__(self, batch: Batch) -> Tensor:
        found = self.function(batch)
        return found[0] if isinstance(found, tuple) else found


def _no_output(rows: Batch) -> Tensor:
    raise ValueError("a strategy asked for the `output` of a group that was made without one")


class Distillation(NamedTuple):
    """How a network is held to its former self, in place of the squared change of its output."""

    label: Callable[[Batch], Tensor]
    drift: Callable[[Batch, Tensor], Tensor]
    label_for_one_use: Callable[[Batch], Tensor] | None = None
    """A cheaper label, if `label` holds more than one call of `drift` reads."""


@dataclass(frozen=True, eq=False)
class Group:
    """A network to train: by which loss, how often and with which optimiser.

    Args:
        name: Names it in the logs and in hooks, such as `actor`.
        network: One of a learner's networks, or any PyTorch module. Either way,
            `group.network.weights` is then all its weights as one flat vector.
        loss: Gives one loss for each row of a batch. It may also return diagnostics, as in
            `return losses, {"mean_q": values}`; `group.loss(batch)` leaves those out.
        output: What the network computes for some rows, the same at every call: [rows, size].
            Strategies that distil the network or measure its weights' importance need it.
        learning_rate: The optimiser's.
        optimiser: d3rlpy's `AdamFactory` or `AdamWFactory`.
        period: It is trained in updates 0, period, 2 * period... of its phase.
        role: `policy`, `critic`, `model` or `coefficient`. Strategies do not act on a
            coefficient, such as a temperature.
        phase: The one of the learner's `phases` in which it is trained. None is the whole task.
        cosine_decay: Whether the learning rate falls to zero over the phase.
        weight_decay: An L2 coefficient for each weight, in place of the optimiser's single one.
        distillation: Replaces the usual `label` and `drift`.
    """

    name: str
    network: Parameters
    loss: Callable[[Batch], Any]
    output: Callable[[Batch], Tensor] = _no_output
    learning_rate: float = 3e-4
    optimiser: OptimizerFactory = field(default_factory=AdamFactory)
    period: int = 1
    role: Role = "policy"
    phase: str | None = None
    cosine_decay: bool = False
    weight_decay: Tensor | None = None
    distillation: Distillation | None = None

    def __post_init__(self) -> None:
        vars(self).update(network=as_network(self.network), loss=_RowLosses(self.loss))

    def loss_and_diagnostics(self, batch: Batch) -> Losses:
        """Compute the loss of each row of `batch`, and the loss function's values for the logs."""
        found = _RowLosses(self.loss).function(batch)
        return found if isinstance(found, tuple) else (found, {})

    def gradient(self, batch: Batch) -> Tensor:
        """Compute the flat gradient of the mean loss on `batch`. Nothing is changed."""
        with torch.enable_grad(), self.network.trainable():
            return flat_gradients(batch.average(self.loss(batch)), [self.network])[0]

    def row_gradients(
        self, rows: Batch, of: Callable[[Batch], Tensor] | None = None
    ) -> Iterator[Tensor]:
        """Yield a flat gradient for each row in turn.

        Args:
            rows: The rows.
            of: A function of a batch, to differentiate in place of the loss. Each number that it
                gives for a row has its own gradient.
        """
        for row in rows.pieces(1):
            with torch.enable_grad(), self.network.trainable():
                values, own = (of or self.loss)(row).flatten(), [self.network]
                gradients = [flat_gradients(x, own, retain_graph=True)[0] for x in values]
            yield from gradients

    def mean_gradient_power(self, rows: Batch, of: Callable[[Batch], Tensor], power: int) -> Tensor:
        """Compute the mean over rows of sum |g| ** power, where g are a row's `row_gradients`.

        Args:
            rows: The rows.
            of: The function of a batch to differentiate, which gives [rows, size].
            power: 2 for a Fisher information, or 1 for the gradients' mean size.
        """
        total = torch.zeros_like(self.network.weights)
        for piece in rows.pieces(_ROWS_AT_ONCE):
            with torch.enable_grad(), self.network.trainable() as weights:
                at_once = row_gradient_powers(of(piece), weights, power)
            one_by_one = (gradient.abs() ** power for gradient in self.row_gradients(piece, of))
            for part in one_by_one if at_once is None else [at_once]:
                total += part
        return total / len(rows)

    def label(self, rows: Batch) -> Tensor:
        """Compute what to store with `rows`, to measure their `drift` later: [rows, size]."""
        return (self.distillation.label if self.distillation else self.output)(rows).detach()

    def drift(self, rows: Batch, label: Tensor) -> Tensor:
        """Measure how far the network has moved on `rows` since it gave this `label`: [rows]."""
        if self.distillation:
            return self.distillation.drift(rows, label)
        return row_means((self.output(rows) - label).square())

    def drift_from(self, teacher: "Group", rows: Batch) -> Tensor:
        """Measure the `drift` on `rows` from `teacher`, another copy of this group: [rows]."""
        return self.drift(rows, teacher.label_for_one_use(rows))

    def label_for_one_use(self, rows: Batch) -> Tensor:
        """Compute a `label` of `rows` for a single call of `drift`, which may cost less."""
        cheaper = self.distillation and self.distillation.label_for_one_use
        return cheaper(rows).detach() if cheaper else self.label(rows)


@dataclass(frozen=True, eq=False)
class TargetLink:
    """A target network, and the network that it follows by Polyak averaging.

    Args:
        target: The network that moves. It may be a PyTorch module, as may `source`.
        source: The trained network.
        rate: The share of the way to `source` that `target` goes each time: tau.
        period: It moves every so many updates.
        phase: The one of the learner's `phases` in which it moves. None is the whole task.
        start: It stays still for this many updates first.
    """

    target: Parameters
    source: Parameters
    rate: float
    period: int = 1
    phase: str | None = None
    start: int = 0

    def __post_init__(self) -> None:
        vars(self).update(target=as_network(self.target), source=as_network(self.source))

    def move(self) -> None:
        """Take the target one step towards its source."""
        target, source = self.target.weights, self.source.weights
        if takes(target, source) and target.shape == source.shape:
            elementwise.lerp([source], [target], self.rate)
        else:
            target.lerp_(source, self.rate)

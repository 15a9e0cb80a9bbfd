"""One update of a stock d3rlpy algorithm, with the strategy's hooks around its optimisers."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from cl_orl.algos.batch import Batch
from cl_orl.algos.groups import Group
from cl_orl.algos.stock.learner import Stock, StockGroup
from cl_orl.engine.updater import Updater
from cl_orl.errors import DivergedError
from cl_orl.randomness import as_global
from cl_orl.strategies.base import Strategy, Task, Update


class StockUpdater(Updater):
    """The algorithm runs its own update, and is interrupted before each optimiser's step.

    Its losses are plain means, which cannot weigh rows. So rehearsed rows go through a second
    pass that changes nothing, and their gradients are added.
    """

    learner: Stock

    def __init__(self, learner: Stock, strategy: Strategy, task: Task) -> None:
        super().__init__(learner, strategy, task)
        self._algorithm = learner.algorithm
        self._algorithm.begin_task(learner.minibatch(task.data))
        self._stock_groups = {g.name: g for g in self.groups if isinstance(g, StockGroup)}

    def state(self) -> dict[str, Tensor]:
        return super().state() | self._algorithm.optimiser_state()

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        super().restore(saved)
        self._algorithm.restore_optimisers(saved)

    def _optimises(self, group: Group) -> bool:
        return not isinstance(group, StockGroup)

    def _apply(self, step: int, update: Update, rehearsed: Batch | None) -> Tensor:
        learner, algorithm = self.learner, self._algorithm
        extra = learner.gradients(rehearsed, step) if rehearsed else {}
        stream = update.batch.streams[0][1] if update.batch.streams else None

        where = f"step {step + 1} of task {self.task.index}"

        def optimise(name: str, gradient: Tensor) -> None:
            group = self._stock_groups[name]
            if name in extra:
                gradient += extra[name]
            with as_global(stream):  # Back to the strategy's random numbers.
                with group.network.trainable() as weights:
                    if (added := self.hooks.added_loss(update, group)) is not None:
                        gradient += algorithm.gradient_of(added, name, weights)
                before = self.hooks.before_step(update, group, gradient)
                algorithm.step(name, gradient)
                self.hooks.after_step(update, group, before)
            # At once, before PyTorch's distributions refuse them with a traceback.
            if not group.network.weights.sum().isfinite():
                raise DivergedError(f"The {name} weights are not finite at {where}")

        with as_global(stream):
            losses = algorithm.update(learner.minibatch(update.batch), step, optimise)
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise DivergedError(f"The {name.replace('_', ' ')} was {loss} at {where}")
        self.other_losses |= {name.removesuffix("_loss"): x for name, x in losses.items()}
        with torch.no_grad():
            return super()._apply(step, update, rehearsed if self.optimisers else None)

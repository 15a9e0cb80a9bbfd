"""Learning one task: its hooks, its random streams and its updates."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.dynamics.world import World
from cl_orl.algos.learner import Learner
from cl_orl.algos.stock.learner import Stock
from cl_orl.engine.capture import Repeater
from cl_orl.engine.stock_updater import StockUpdater
from cl_orl.engine.updater import Updater
from cl_orl.errors import DivergedError
from cl_orl.randomness import derive_seed, seeded
from cl_orl.strategies.base import Strategy, Task
from cl_orl.strategies.promises import is_capturable
from cl_orl.strategies.stack import parts_of

BLOCK = 100
"""The random streams are seeded anew every this many updates. A run that stops between two
blocks therefore resumes exactly, on any device, without a generator's state."""


class Stage:
    """The current task's rows and noise come from one stream, and the strategy's from another."""

    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        task: Task,
        world: World,
        *,
        begun: bool = False,
    ) -> None:
        self.learner, self.strategy, self.task = learner, strategy, task
        self._device, self._seed = learner.layout.device, learner.layout.seed
        if not begun:
            if task.index > 0 and not learner.layout.replay_critic:
                with seeded(self._device, self._seed, "critics", task.index):
                    learner.restart_critics()
            with self.stream("begin"):
                strategy.begin_task(task, learner)
        if isinstance(learner, Stock):
            self.updater: Updater = StockUpdater(learner, strategy, task)
        else:
            self.updater = Updater(learner, strategy, task)
        self.feed = learner.feed(task.data, task.steps, world)
        self._rows = torch.Generator(self._device)
        classes = map(type, (learner, *parts_of(strategy)))
        promised = learner.stays_on_device and all(map(is_capturable, classes))
        self.repeater = Repeater(records=promised and self._device.type == "cpu")

    def state(self) -> dict[str, Tensor]:
        """What a run that stops within the task has to save, beside the weights."""
        return self.updater.state() | {f"feed.{k}": v for k, v in self.feed.state.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self.updater.restore(saved)
        for name, tensor in self.feed.state.items():
            tensor.copy_(saved[f"feed.{name}"])

    def stream(self, *name: int | str) -> Any:
        """A context in which the global generators are the strategy's."""
        return seeded(self._device, self._seed, "strategy", self.task.index, *name)

    def train_block(
        self, first: int, after_update: Callable[[int], None], size: int = BLOCK
    ) -> int:
        """Make the updates of the block that starts at `first`, and return the new count.

        `after_update` gets the count so far, and must leave the global generators as they are.
        """
        steps = range(first, min(first + size, self.task.steps))
        self._rows.manual_seed(derive_seed(self._seed, "rows", self.task.index, first))
        self._unchecked: list[tuple[int, Tensor]] = []
        with self.stream(first):
            for step in steps:
                self._unchecked.append((step, self._update(step)))
                after_update(step + 1)
        self.check_finite()
        for optimiser in self.updater.optimisers.values():
            optimiser.drop_vanishing_moments()
        return steps.stop

    def end(self) -> None:
        with self.stream("end"):
            self.strategy.end_task(self.task, self.learner)

    def losses(self) -> dict[str, float]:
        """Each group's mean loss over the last block."""
        values = iter(torch.cat([losses for _, losses in self._unchecked]).tolist())
        by_group = defaultdict[str, list[float]](list)
        for step, _ in self._unchecked:
            for group in self.updater.due(step).groups:
                by_group[group.name].append(next(values))
        return {name: fmean(own) for name, own in by_group.items()} | self.updater.other_losses

    def check_finite(self) -> None:
        """Name this block's first bad update. It waits for the device, so it is called rarely."""
        where = f"of task {self.task.index}"
        if not torch.cat([losses for _, losses in self._unchecked]).isfinite().all():
            for step, losses in self._unchecked:
                for group, loss in zip(self.updater.due(step).groups, losses, strict=True):
                    if not loss.isfinite():
                        raise DivergedError(
                            f"The {group.name} loss was {float(loss)} at step {step + 1} {where}"
                        )
        for group in self.updater.groups:
            if not group.network.weights.isfinite().all():
                step = self._unchecked[-1][0] + 1
                raise DivergedError(
                    f"The {group.name} weights are not finite at step {step} {where}"
                )

    def _update(self, step: int) -> Tensor:
        self.strategy.before_update(self.task, self.learner, step)
        self.feed.prepare(step)
        return self.repeater.run(
            self.updater.due(step),
            lambda: self.updater.update(step, self.feed.sample(step, self._rows)),
        )

"""Learning one task: its hooks, its random streams and its updates."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.learner import Learner
from cl_orl.engine.capture import Pool, capture
from cl_orl.engine.updater import Updater
from cl_orl.errors import DivergedError
from cl_orl.randomness import derive_seed, seeded
from cl_orl.strategies.base import Strategy, Task

log = logging.getLogger(__name__)

BLOCK = 100
"""The random streams are seeded anew every this many updates. A run that stops between two
blocks therefore resumes exactly, on any device, without a generator's state."""


class Stage:
    """The current task's rows and noise come from one stream, and the strategy's from another."""

    def __init__(
        self, learner: Learner[Any], strategy: Strategy, task: Task, *, begun: bool = False
    ) -> None:
        self.learner, self.strategy, self.task = learner, strategy, task
        self._device, self._seed = learner.layout.device, learner.layout.seed
        if not begun:
            with self.stream("begin"):
                strategy.begin_task(task, learner)
        self.updater = Updater(learner, strategy, task)
        self._rows = torch.Generator(self._device)
        self._captures = self._device.type == "cpu" and all(map(_capturable, (learner, strategy)))
        self._replays: dict[Hashable, Callable[[], Tensor] | None] = {}
        self._pool: Pool = defaultdict(list)

    def stream(self, *name: int | str) -> Any:
        """A context in which the global generators are the strategy's."""
        return seeded(self._device, self._seed, "strategy", self.task.index, *name)

    def train_block(self, first: int, after_update: Callable[[int], None]) -> int:
        """Make the updates of the block that starts at `first`, and return the new count.

        `after_update` gets the count so far, and must leave the global generators as they are.
        """
        steps = range(first, min(first + BLOCK, self.task.steps))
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

    def check_finite(self) -> None:
        """Name this block's first bad update. It waits for the device, so it is called rarely."""
        where = f"of task {self.task.index}"
        if not torch.cat([losses for _, losses in self._unchecked]).isfinite().all():
            for step, losses in self._unchecked:
                for group, loss in zip(self.updater.due(step)[0], losses, strict=True):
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
        if not self._captures:
            return self._eager_update(step)
        kind = self.updater.due(step)
        if kind not in self._replays:
            # The first update of each kind may set things up, and must not be repeated.
            self._replays[kind] = None
            return self._eager_update(step)
        if (replay := self._replays[kind]) is not None:
            return replay().clone()
        losses, self._replays[kind], obstacle = capture(
            partial(self._eager_update, step), self._pool
        )
        if obstacle:
            log.warning("Updates cannot be recorded, and so run slower: %s.", obstacle)
            self._captures = False
        return losses

    def _eager_update(self, step: int) -> Tensor:
        batch = self.task.data.sample(self.learner.config.batch_size, self._rows)
        return self.updater.update(step, batch)


def _capturable(plugin: object) -> bool:
    """Whether each class that may add code to an update has promised that it can be recorded."""

    def promises(cls: type) -> bool:
        methods = {name for name, value in vars(cls).items() if hasattr(value, "__get__")}
        harmless = all(name == "select" or name.startswith("__") for name in methods)
        return bool(vars(cls).get("capturable", harmless))

    return all(map(promises, type(plugin).__mro__))

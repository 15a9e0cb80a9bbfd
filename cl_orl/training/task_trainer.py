"""Learning one task: its hooks, its random streams and its updates."""

import logging
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from math import isfinite
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.algos.dynamics.world import World
from cl_orl.core.learner import Learner
from cl_orl.core.sampler import Sampler
from cl_orl.errors import DivergedError
from cl_orl.nets.precision import wide_layers_in
from cl_orl.randomness import derive_seed, named_stream, seeded
from cl_orl.strategies.base.capabilities import is_capturable, overrides
from cl_orl.strategies.base.hooks import Strategy, Task
from cl_orl.strategies.base.stack import parts_of
from cl_orl.training.capture import thread_sharing
from cl_orl.training.capture.repeater import Repeater, capture_is_enabled
from cl_orl.training.d3rlpy_updater import D3rlpyUpdater
from cl_orl.training.updater import Updater

log = logging.getLogger(__name__)

BLOCK = 100
"""The random streams are seeded anew every this many updates. A run that stops between two
blocks therefore resumes exactly, on any device, without a generator's state."""


class TaskTrainer:
    """The current task's rows and noise come from one stream, and the strategy's from another."""

    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        task: Task,
        world: World,
        *,
        begun: bool = False,
        precision: torch.dtype = torch.float32,
    ) -> None:
        """`precision` is that of the wide hidden layers' products, within updates."""
        self._precision = precision
        self.learner, self.strategy, self.task = learner, strategy, task
        self._device, self._seed = learner.layout.device, learner.layout.seed
        if not begun:
            if task.index > 0 and not learner.layout.replay_critic:
                with seeded(self._device, self._seed, "critics", task.index):
                    learner.restart_critics()
            with self.stream("begin"):
                strategy.begin_task(task, learner)
        if isinstance(learner, D3rlpyLearner):
            self.updater: Updater = D3rlpyUpdater(learner, strategy, task)
        else:
            self.updater = Updater(learner, strategy, task)
        self.sampler = learner.sampler(task.data, task.steps, world)
        self._rows = named_stream(self._device)
        self._start_capturing()

    def state(self) -> dict[str, Tensor]:
        """What a run that stops within the task has to save, beside the weights."""
        self._check_replays()
        return self.updater.state() | {f"feed.{k}": v for k, v in self.sampler.state.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self.updater.restore(saved)
        for name, tensor in self.sampler.state.items():
            tensor.copy_(saved[f"feed.{name}"])

    def stream(self, *name: int | str) -> Any:
        """A context in which the global generators are the strategy's."""
        return seeded(self._device, self._seed, "strategy", self.task.index, *name)

    def train_block(
        self, first: int, size: int = BLOCK, pauses: Mapping[int, Callable[[], None]] = {}
    ) -> int:
        """Make the updates of the block that starts at `first`, and return the new count.

        `pauses` are called at their counts, and must leave the global generators as they are.
        """
        steps = range(first, min(first + size, self.task.steps))
        self._rows.manual_seed(derive_seed(self._seed, "rows", self.task.index, first))
        cuts = [step for step in steps[1:] if step % self.period == 0 or step in pauses]
        self._first, self._losses = first, list[Tensor]()
        with self.stream(first):
            for start, stop in pairwise([first, *cuts, steps.stop]):
                self._losses.append(self.train_together(range(start, stop)))
                self._stop = stop
                if stop in pauses:
                    pauses[stop]()
        self.check_finite()
        for optimiser in self.updater.optimisers.values():
            optimiser.drop_vanishing_moments()
        return steps.stop

    def train_together(self, steps: range) -> Tensor:
        """Make these updates of one period as one captured step, and return their losses."""
        self.updater.hooks.before_update(self.task, self.learner, steps[0])
        self.sampler.prepare(steps[0])
        # The repeater keeps `updates`, which would keep this stage alive if it named `self`.
        updater, sampler, rows, precision = self.updater, self.sampler, self._rows, self._precision

        def updates() -> Tensor:
            with wide_layers_in(precision):
                losses = [updater.update(k, sampler.sample(k, rows)) for k in steps]
            return losses[0] if len(losses) == 1 else torch.cat(losses)

        return self.repeater.run(tuple(map(self.updater.due, steps)), updates)

    def end(self) -> None:
        self._check_replays()
        with self.stream("end"):
            self.strategy.end_task(self.task, self.learner)

    def losses(self) -> dict[str, float]:
        """Each group's mean loss over the last block."""
        by_group = defaultdict[str, list[float]](list)
        for _, name, loss in self._each_loss():
            by_group[name].append(loss)
        return {name: fmean(own) for name, own in by_group.items()} | self.updater.other_losses

    def check_finite(self) -> None:
        """Name this block's first bad update. It waits for the device, so it is called rarely."""
        thread_sharing.wait_for(self._device)
        where = f"of task {self.task.index}"
        if not torch.cat(self._losses).isfinite().all():
            step, name, loss = next(each for each in self._each_loss() if not isfinite(each[2]))
            raise DivergedError(f"The {name} loss was {loss} at step {step + 1} {where}")
        for group in self.updater.groups:
            if not group.network.weights.isfinite().all():
                raise DivergedError(
                    f"The {group.name} weights are not finite at step {self._stop} {where}"
                )

    def _each_loss(self) -> Iterator[tuple[int, str, float]]:
        """The step, the group and the value of each loss of this block so far."""
        values = iter(torch.cat(self._losses).tolist())
        for step in range(self._first, self._stop):
            for group in self.updater.due(step).groups:
                yield step, group.name, next(values)

    def _check_replays(self) -> None:
        """So that neither a checkpoint nor a score comes from a recording that has gone stale."""
        self.repeater.check()
        self.rollouts.check()

    def _start_capturing(self) -> None:
        parts = parts_of(self.strategy)
        promised = self.learner.stays_on_device and all(
            map(is_capturable, map(type, (self.learner, self.sampler, *parts)))
        )
        wanted = self._device.type == "cuda" and capture_is_enabled()
        if wanted and not promised and self.task.index == 0:
            log.warning(
                "Updates are not captured in CUDA graphs, and so run much slower: the learner, "
                "its feed or the strategy is not `capturable`."
            )
        reads = (*parts, self.learner, self.sampler, self.task, *self.updater.groups)
        self.repeater = Repeater("Updates", self._device, records=promised, reads=reads)
        reads = (self.learner, self.sampler)
        self.rollouts = Repeater("Model rollouts", self._device, records=promised, reads=reads)
        rollouts = weakref.proxy(self.rollouts)  # It holds the feed.
        self.sampler.repeat = lambda kind, work: rollouts.run(kind, work)
        acts_between = type(self.sampler).prepare is not Sampler.prepare or any(
            overrides(part, "before_update") for part in parts
        )
        self.period = 1 if acts_between else self.updater.period
        """So many updates are captured together."""

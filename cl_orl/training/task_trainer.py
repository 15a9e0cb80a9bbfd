"""Learning one task: its hooks, its random streams and its updates."""

from collections.abc import Callable, Hashable, Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.algos.dynamics.world import World
from cl_orl.core.learner import Learner
from cl_orl.core.sampler import Sampler
from cl_orl.core.speed import speed_hints
from cl_orl.errors import DivergedError, UsageError
from cl_orl.nets.precision import wide_layers_in
from cl_orl.randomness import derive_seed, named_stream, seeded
from cl_orl.strategies.base.capabilities import is_capturable, overrides
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.stack import parts_of
from cl_orl.strategies.base.task import Task
from cl_orl.training.capture import thread_sharing
from cl_orl.training.capture.repeater import Repeater
from cl_orl.training.d3rlpy_updater import D3rlpyUpdater
from cl_orl.training.hooks import with_adapters
from cl_orl.training.measurements import BlockMeasurements, Measured
from cl_orl.training.updater import Updater

BLOCK = 100
"""The random streams are seeded anew every this many updates. A run that stops between two
blocks therefore resumes exactly, on any device, without a generator's state."""


class TaskTrainer:
    """Trains a learner on one task, in blocks of updates, and calls the strategy's hooks.

    The task's rows and noise come from one random stream, and the strategy's draws from another.

    Args:
        world: Gives the task's dynamics model, for a learner that needs one.
        begun: Whether the task was begun before a checkpoint, so that `begin_task` has been called.
        precision: That of the wide hidden layers' products, within updates and model rollouts.
    """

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
        self._precision = precision
        self.strategy, self.task = strategy, task
        self._device, self._seed = learner.layout.device, learner.layout.seed
        is_adapted = isinstance(learner, D3rlpyLearner)
        self._updater_class: type[Updater] = D3rlpyUpdater if is_adapted else Updater
        if not begun:
            learner.fit_constants(task.data)
            if task.index > 0 and not learner.layout.replay_critic:
                with seeded(self._device, self._seed, "critics", task.index):
                    self._updater_class.restart_critics(learner)
            with self.stream("begin"):
                strategy.begin_task(task, learner)
        self.learner, self._world = with_adapters(strategy, task.index, learner), world
        self._rows = named_stream(self._device)
        self._measured = BlockMeasurements()
        self._start_training()

    def _start_training(self) -> None:
        self._start_offline(range(self.task.steps))

    def _start_offline(self, span: range) -> None:
        self._start_stage(span, self.learner.sampler(self.task.data, len(span), self._world))

    def _start_stage(self, span: range, sampler: Sampler) -> None:
        """Get ready to make these of the task's updates, with new optimisers."""
        self.updater = self._updater_class(self.learner, self.strategy, self.task, span)
        self.sampler = sampler
        self._names: dict[Hashable, list[Measured]] = {}
        """What the numbers are that each kind of step returns."""
        self._start_capturing()

    def state(self) -> dict[str, Tensor]:
        """What a run that stops within the task has to save, beside the weights."""
        self._check_replays()
        return self.updater.state() | {f"sampler.{k}": v for k, v in self.sampler.state.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self.updater.restore(saved)
        for name, tensor in self.sampler.state.items():
            tensor.copy_(saved[f"sampler.{name}"])

    def stream(self, *name: int | str) -> Any:
        """A context in which the global generators are the strategy's."""
        return seeded(self._device, self._seed, "strategy", self.task.index, *name)

    def train_block(
        self, first: int, size: int = BLOCK, pauses: Mapping[int, Callable[[], None]] = {}
    ) -> int:
        """Make the updates of the block that starts at `first`, and return the new count.

        `pauses` are called at their counts, and must leave the global generators as they are.
        """
        steps = range(first, min(first + size, self.updater.span.stop))
        self._rows.manual_seed(derive_seed(self._seed, "rows", self.task.index, first))
        cuts = [step for step in steps[1:] if step % self.period == 0 or step in pauses]
        self._measured = BlockMeasurements()
        with self.stream(first):
            for start, stop in pairwise([first, *cuts, steps.stop]):
                self.train_together(range(start, stop))
                self._stop = stop
                if stop in pauses:
                    pauses[stop]()
        self.check_finite()
        for optimiser in self.updater.every_optimiser():
            optimiser.drop_vanishing_moments()
        return steps.stop

    def train_together(self, steps: range) -> Tensor:
        """Make these updates of one period as one captured step, and return what they measure."""
        self.updater.hooks.before_update(self.task, self.learner, steps[0])
        self.sampler.prepare(steps[0], self._roll_out)
        # The repeater keeps `updates`, which would keep this trainer alive if it named `self`.
        updater, sampler, rows, precision = self.updater, self.sampler, self._rows, self._precision
        kind, names = tuple(map(updater.due, steps)), self._names

        def updates() -> Tensor:
            with wide_layers_in(precision):
                found = [x for k in steps for x in updater.update(k, sampler.sample(k, rows))]
            names[kind] = [name._replace(step=name.step - steps[0]) for name, _ in found]
            values = [value for _, value in found]
            return torch.stack(values) if values else updater.task.data.rewards.new_zeros(0)

        values = self.repeater.run(kind, updates)
        self._measured.add(steps[0], names[kind], values)
        return values

    def end(self) -> None:
        self._check_replays()
        with self.stream("end"):
            self.strategy.end_task(self.task, self.learner)

    def losses(self) -> dict[str, float]:
        """Each group's mean loss over the last block."""
        return self._measured.means(of_losses=True) | self.updater.other_losses

    def diagnostics(self) -> dict[str, float]:
        """The mean over the last block of each value that a loss or a hook has logged."""
        found = self._measured.means(of_losses=False)
        for name in found.keys() & {f"{group}_loss" for group in self.losses()}:
            raise UsageError(f"The logs have their own {name}. Give that diagnostic another name.")
        return found

    def check_finite(self) -> None:
        """Name this block's first bad update. It waits for the device, so it is called rarely."""
        thread_sharing.wait_for(self._device)
        where = f"of task {self.task.index}"
        if bad := self._measured.first_bad_loss():
            (step, name, _), loss = bad
            raise DivergedError(f"The {name} loss was {loss} at step {step + 1} {where}")
        for group in self.updater.trained:
            if not group.network.weights.isfinite().all():
                raise DivergedError(
                    f"The {group.name} weights are not finite at step {self._stop} {where}"
                )

    def _roll_out(self, kind: Hashable, step: Callable[[], Tensor]) -> Tensor:
        return self.rollouts.run(kind, wide_layers_in(self._precision)(step))

    def _check_replays(self) -> None:
        """So that neither a checkpoint nor a score comes from a recording that has gone stale."""
        self.repeater.check()
        self.rollouts.check()

    def _start_capturing(self) -> None:
        parts = parts_of(self.strategy)
        self.is_capturable = promised = speed_hints(self.learner).stays_on_device and all(
            map(is_capturable, map(type, (self.learner, self.sampler, *parts)))
        )
        reads = (*parts, self.learner, self.sampler, self.task, *self.updater.groups)
        self.repeater = Repeater("Updates", self._device, records=promised, reads=reads)
        reads = (self.learner, self.sampler)
        self.rollouts = Repeater("Model rollouts", self._device, records=promised, reads=reads)
        acts_between = type(self.sampler).prepare is not Sampler.prepare or any(
            overrides(part, "before_update") for part in parts
        )
        self.period = 1 if acts_between else self.updater.period
        """So many updates are captured together."""

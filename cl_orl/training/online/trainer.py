"""Learning one task from its data, and then from interaction with its simulator."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.envs.base import Array
from cl_orl.randomness import derive_seed, named_stream
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.task import Task
from cl_orl.training.inputs import to_inputs
from cl_orl.training.online.buffer import Buffer
from cl_orl.training.task_loader import TaskLoader
from cl_orl.training.task_trainer import BLOCK, TaskTrainer

_IS_ONLINE = "online"
"""The entry of a saved state which shows that interaction had begun."""


class OnlineTrainer(TaskTrainer):
    """Makes a task's offline updates, and then one update for each step of interaction.

    The two stages have optimisers of their own. To the strategy they are one task, at whose end
    its `data` has the new rows too.

    Args:
        tasks: The loader that gave `task`.
        options: Those of `TaskTrainer`.
    """

    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        task: Task,
        tasks: TaskLoader,
        **options: Any,
    ) -> None:
        assert tasks.simulators is not None
        self._tasks, self._simulators = tasks, tasks.simulators
        self._online = tasks.simulators.online
        self._experience = tasks.simulators.experience(task.index)
        self._offline_steps = task.steps - self._online.steps
        super().__init__(learner, strategy, task, tasks.world, **options)

    def _start_training(self) -> None:
        self._offline_learner = self.learner
        self._noise = named_stream(self._device)
        if self._offline_steps:
            self._start_offline(range(self._offline_steps))
        else:
            self._start_online()

    def _start_online(self) -> None:
        task, online = self.task, self._online
        self.learner = self._offline_learner.interacting()
        # Without a dataset, `data` has the first steps of interaction, which are random.
        has_data = self._tasks.sequence[task.index].has_data
        self._in_data, share = (0, online.share) if has_data else (len(task.data), None)
        size, room = self.learner.config.batch_size, online.steps - self._in_data
        self._buffer = Buffer(task.data, size, room, share)
        self._add_to_buffer(self._in_data)
        self._start_stage(range(self._offline_steps, task.steps), self._buffer)

    def state(self) -> dict[str, Tensor]:
        if not self.learner.is_interacting:
            return super().state()
        return super().state() | self._own_weights() | {_IS_ONLINE: torch.ones(1)}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        if _IS_ONLINE in saved and not self.learner.is_interacting:
            self._start_online()
        super().restore(saved)
        for name, weights in self._own_weights().items():
            weights.copy_(saved[name])

    def train_block(
        self, first: int, size: int = BLOCK, pauses: Mapping[int, Callable[[], None]] = {}
    ) -> int:
        if first == self._offline_steps and not self.learner.is_interacting:
            self._check_replays()
            self._start_online()
        return super().train_block(first, size, pauses)

    def train_together(self, steps: range) -> Tensor:
        """First interact, until there has been a step for each of these updates."""
        while (before := self._experience.count) < steps.stop - self._offline_steps:
            self._noise.manual_seed(derive_seed(self._seed, "exploration", self.task.index, before))
            self._simulators.step(self.task.index, self._explore)
            self._add_to_buffer(before)
        return super().train_together(steps)

    def end(self) -> None:
        self._check_replays()
        self.task = self._tasks.load(self.task.index, with_experience=True)
        self.learner = self._offline_learner
        super().end()

    @torch.no_grad()
    def _explore(self, observations: Array) -> Array:
        learner, index = self.learner, self.task.index
        inputs = to_inputs(observations, self._tasks.scaling.scaler(index, index), learner.layout)
        rows = Batch.of_states(inputs, index, self._noise)
        actions = learner.explore(rows)
        if noise := learner.exploration_noise if self._online.noise is None else self._online.noise:
            actions = actions + noise * rows.noise(actions.shape[1])
        return actions.cpu().numpy()[:, : learner.layout.size_of(index)[1]]

    def _add_to_buffer(self, start: int) -> None:
        rows = self._experience.rows(slice(start, None))
        self._buffer.write(start - self._in_data, self._tasks.as_batch(rows, self.task.index))

    def _own_weights(self) -> dict[str, Tensor]:
        """Those of the networks that the learner has only while it interacts."""
        networks, usual = self.learner.networks, self._offline_learner.networks
        return {f"online.{k}": x.weights for k, x in networks.items() if k not in usual}

"""Batches that mix a task's data with rows imagined in its dynamics model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from cl_orl.algos.dynamics.config import ModelBasedConfig
from cl_orl.algos.dynamics.ensemble import Ensemble, single_task
from cl_orl.algos.dynamics.world import World
from cl_orl.core.batch import Batch
from cl_orl.core.sampler import Repeat, Sampler
from cl_orl.nets.layout import Layout
from cl_orl.randomness import derive_seed, named_stream

IMAGINED = "imagined"
"""The extra column that is 1.0 in a synthetic row."""
MEAN_PENALTY = "mean penalty"
"""The extra column that holds, in every row, the mean penalty on the buffer's rewards."""

_PENALTY_ROWS = 128


class RollsOut(Protocol):
    """As much of a model-based learner as its rollouts use."""

    layout: Layout
    penalises_rewards: bool

    @property
    def config(self) -> ModelBasedConfig: ...

    def rollout_actions(self, rows: Batch) -> Tensor: ...

    def imagined_rewards(
        self, rewards: Tensor, model: Ensemble, observations: Tensor, actions: Tensor
    ) -> Tensor: ...


class SyntheticBuffer:
    """A ring buffer of imagined rows. It can be captured: the host never reads how full it is.

    Args:
        like: Rows whose columns have the shapes to store.
        capacity: How many of the newest rows it keeps.
    """

    def __init__(self, like: Batch, capacity: int) -> None:
        self.capacity = capacity
        # One more row, to which those that are not kept are written.
        columns = {k: x.new_zeros(capacity + 1, *x.shape[1:]) for k, x in like.columns.items()}
        self.rows = replace(like, **columns, extras={})  # type: ignore[arg-type]
        self.written = torch.zeros((), dtype=torch.int64, device=like.rewards.device)

    def add(self, rows: Batch, keep: Tensor) -> None:
        """Store the rows of the mask `keep`, in place of the oldest."""
        places = (self.written + keep.cumsum(0) - 1) % self.capacity
        places = torch.where(keep, places, self.capacity)
        for name, column in self.rows.columns.items():
            column.index_copy_(0, places, rows.columns[name])
            column[-1].zero_()  # A GPU writes to it in no fixed order.
        self.written += keep.sum()

    def evenly_spaced(self, count: int) -> Batch:
        """This many of its rows, chosen without any random number."""
        places = torch.arange(count, device=self.written.device)
        return self.rows[places * self.written.clamp_max(self.capacity) // count]

    def sample(self, count: int, stream: torch.Generator) -> Batch:
        """Draw rows with replacement, and mark them as `IMAGINED`."""
        draws = torch.randint(2**62, (count,), generator=stream, device=self.written.device)
        rows = self.rows[draws % self.written.clamp(1, self.capacity)]
        flags = {IMAGINED: torch.ones_like(rows.rewards)}
        return replace(rows, streams=((count, stream),), extras=flags)


class RolloutSampler(Sampler):
    """Draws batches that mix real rows with rows from rollouts of the policy in a model.

    Every `rollout_interval` updates, new rollouts start from states of the dataset.

    Args:
        learner: Gives the settings, and the rollouts' actions and rewards.
        data: The task's real rows.
        world: Converts between normalised and raw observations, and knows where episodes end.
        updates: The updates that train the policy. Earlier ones get real rows alone.
        fitted: Gives the fitted model. It is called at the first of `updates`.
    """

    capturable = True
    model: Ensemble

    def __init__(
        self,
        learner: RollsOut,
        data: Batch,
        world: World,
        updates: range,
        fitted: Callable[[], Ensemble],
    ) -> None:
        config = learner.config
        super().__init__(data, config.batch_size)
        assert isinstance(data.task, int)
        self._learner, self._task, self._world = learner, data.task, world
        self._updates, self._fitted = updates, fitted
        self._rollouts_at = updates[:: config.rollout_interval]
        kept = min(config.rollouts_kept, len(self._rollouts_at))
        self.buffer = SyntheticBuffer(data, kept * config.rollout_size)
        layout = single_task(learner.layout, data.task)
        self.model = Ensemble(config.dynamics, layout, world.termination)
        self._stream = named_stream(layout.device)
        self._penalty: dict[str, Tensor] = {}
        # The model is saved too: a run may resume on a machine that would fit another.
        self.state = {f"model.{name}": tensor for name, tensor in self.model.tensors.items()}
        self.state |= {"written": self.buffer.written, **self.buffer.rows.columns}

    def prepare(self, step: int, repeat: Repeat) -> None:
        # At the first update, or the first since a checkpoint, the column is made. That comes
        # before the rollouts, whose recording would end if an attribute changed afterwards.
        is_first = self._learner.penalises_rewards and step in self._updates and not self._penalty
        if is_first:
            self._penalty = {MEAN_PENALTY: self.data.rewards.new_zeros(self.batch_size)}
        if step == self._updates.start:
            self.model.load(self._fitted().tensors)
        if step in self._rollouts_at:
            seed = derive_seed(self._learner.layout.seed, "rollout", self._task, step)
            self._stream.manual_seed(seed)
            repeat("rollout", self._roll_out)
        if is_first or (self._penalty and step in self._rollouts_at):
            self._penalty[MEAN_PENALTY].copy_(self._mean_penalty())

    def sample(self, step: int, stream: torch.Generator) -> Batch:
        if step not in self._updates:
            return super().sample(step, stream)
        real = self._learner.config.real_rows
        parts = [self.data.sample(real, stream), self.buffer.sample(self.batch_size - real, stream)]
        mixed = Batch.concatenate(parts)
        streams, extras = ((self.batch_size, stream),), mixed.extras | self._penalty
        return replace(mixed, task=self._task, streams=streams, extras=extras)

    def _mean_penalty(self) -> Tensor:
        """What the learner takes off an imagined reward, on average over a part of the buffer."""
        rows = self.buffer.evenly_spaced(_PENALTY_ROWS)
        raw, nothing = self._world.raw(rows.observations), torch.zeros_like(rows.rewards)
        return -self._learner.imagined_rewards(nothing, self.model, raw, rows.actions).mean()

    def _roll_out(self) -> Tensor:
        """Add to the buffer, and return how many rows it has been given so far."""
        learner, world, stream = self._learner, self._world, self._stream
        rows = self.data.sample(learner.config.rollout_batch_size, stream)
        running = torch.ones_like(rows.rewards, dtype=torch.bool)
        for _ in range(learner.config.rollout_horizon):
            actions, raw = learner.rollout_actions(rows), world.raw(rows.observations)
            successors, rewards, ended = self.model.step(raw, actions, stream)
            rows = replace(
                rows,
                actions=actions,
                rewards=learner.imagined_rewards(rewards, self.model, raw, actions),
                next_observations=world.normalised(successors),
                terminals=ended.float(),
            )
            running &= rows.next_observations.isfinite().all(1) & rows.rewards.isfinite()
            self.buffer.add(rows, running)
            running &= ~ended
            rows = replace(rows, observations=rows.next_observations)
        return self.buffer.written

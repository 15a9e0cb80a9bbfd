"""A learner and a strategy on a sequence, and the limits within which the strategy works."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.batch import Batch
from cl_orl.algos.dynamics.ensemble import Ensemble, single_task
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.algos.dynamics.world import World
from cl_orl.algos.learner import Learner
from cl_orl.engine.checkpoint import Checkpointer
from cl_orl.engine.inputs import RewardScaling, sequence_scaler, statistics, to_batch
from cl_orl.engine.model_cache import fit_or_load
from cl_orl.engine.stage import Stage
from cl_orl.errors import UsageError
from cl_orl.randomness import seeded
from cl_orl.strategies.base import Strategy, Task
from cl_orl.strategies.memory import Memory
from cl_orl.strategies.stack import parts_of
from cl_orl.tasks.sequence import SequenceTask


@dataclass(frozen=True)
class Allowance:
    """What each task gets, whatever the strategy."""

    steps: int
    memory: int
    replay_batch: int
    begin_steps: int = 0


class Training:
    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        sequence: Sequence[SequenceTask],
        allowance: Allowance,
        rewards: RewardScaling,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self.precision = precision
        self.learner, self.strategy = learner, strategy
        self.sequence, self.allowance = sequence, allowance
        learner.phases(self.updates_per_task)  # A budget that cannot be shared out is refused now.
        self._rewards = rewards
        self.fit_model: Callable[[Ensemble, Batch], None] = fit_or_load
        self.scaler = sequence_scaler(sequence)
        self._device = learner.layout.device
        # One object that follows the current task, so a strategy that keeps it gets no old data.
        self._world = self.world(0)
        self.checkpointer = Checkpointer(learner, strategy, self._world)
        sees_all = any(part.sees_earlier_tasks for part in parts_of(strategy))
        self._earlier = Memory() if sees_all else None

    @property
    def updates_per_task(self) -> int:
        return self.learner.model_updates + self.allowance.steps

    def task(self, index: int) -> Task:
        """All that the strategy is shown while it learns this task."""
        if self._earlier is not None:
            for old in range(len(self._earlier.sizes), index):
                self._earlier.add(self.rows(old)[0])
        data, episodes = self.rows(index)
        vars(self._world).update(vars(self.world(index)))
        return Task(
            index=index,
            count=len(self.sequence),
            data=data,
            episodes=episodes,
            steps=self.updates_per_task,
            budget=self._budget(index),
            replay_batch=self.allowance.replay_batch,
            earlier=self._earlier,
            begin_steps=self.allowance.begin_steps,
            world=self._world,
        )

    def stage(self, index: int, *, steps: int | None = None, begun: bool = False) -> Stage:
        """Start on this task, or with `begun` go on. `steps` replaces its number of updates."""
        task = replace(self.task(index), steps=steps or self.updates_per_task)
        return Stage(
            self.learner, self.strategy, task, self._world, begun=begun, precision=self.precision
        )

    def rows(self, index: int) -> tuple[Batch, Tensor]:
        """A task's dataset as the learner sees it, and each row's episode."""
        data = self.sequence[index].load()
        rows = to_batch(data, index, self.scaler, self.learner.layout, self._rewards)
        episodes = torch.tensor(data.episode_ids, device=self._device)
        return replace(rows, extras=self.learner.extras(rows, episodes)), episodes

    def world(self, index: int) -> World:
        source, layout = self.sequence[index], self.learner.layout
        termination = source.env.termination if source.env else None

        def fit(config: EnsembleConfig) -> Ensemble:
            model = Ensemble(config, single_task(layout, index), termination)
            self.fit_model(model, to_batch(source.load(), index, None, layout, self._rewards))
            return model

        return World(*statistics(self.scaler, layout), termination, fit)

    def policies(self, learner: Learner[Any] | None = None) -> list[Learner[Any]]:
        """The learner that acts on each task, by default as it is now."""
        learner = learner or self.learner
        with seeded(self._device, self.learner.layout.seed, "policies"):
            policies = [self.strategy.policy(j, learner) for j in range(len(self.sequence))]
        if any(type(policy) is not type(self.learner) for policy in policies):
            name = type(self.strategy).__name__
            raise UsageError(f"{name}.policy must return the learner, or `learner.copy(...)`.")
        return policies

    def audit_memory(self, index: int) -> int:
        """The bytes that the strategy holds after this task. Too many rows are an error."""
        kept = self.checkpointer.measure()
        if self._earlier is not None:
            return kept.nbytes + (self._earlier.rows.nbytes if self._earlier.rows else 0)
        allowed = sum(map(self._budget, range(index + 1)))
        if kept.rows > allowed:
            raise UsageError(
                f"{type(self.strategy).__name__} holds {kept.rows} transitions after task {index}, "
                f"but --memory allows {allowed}. Keep at most `task.budget` rows of each task, "
                "and neither the task nor its `data`."
            )
        return kept.nbytes

    def _budget(self, index: int) -> int:
        return min(self.allowance.memory, int(self.sequence[index].provenance["transitions"]))

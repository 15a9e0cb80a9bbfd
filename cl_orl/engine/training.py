"""A learner and a strategy on a sequence, and the limits within which the strategy works."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from cl_orl.algos.learner import Learner
from cl_orl.engine.checkpoint import Checkpointer
from cl_orl.engine.inputs import sequence_scaler, to_batch
from cl_orl.errors import UsageError
from cl_orl.randomness import seeded
from cl_orl.strategies.base import Strategy, Task
from cl_orl.strategies.memory import Memory
from cl_orl.tasks.sequence import SequenceTask


@dataclass(frozen=True)
class Allowance:
    """What each task gets, whatever the strategy."""

    steps: int
    memory: int
    replay_batch: int


class Training:
    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        sequence: Sequence[SequenceTask],
        allowance: Allowance,
    ) -> None:
        self.learner, self.strategy = learner, strategy
        self.sequence, self.allowance = sequence, allowance
        self.scaler = sequence_scaler(sequence)
        self.checkpointer = Checkpointer(learner, strategy)
        self._device = learner.layout.device
        self._earlier = Memory() if strategy.sees_earlier_tasks else None

    def task(self, index: int) -> Task:
        """All that the strategy is shown while it learns this task."""
        if self._earlier is not None:
            for old in range(len(self._earlier.sizes), index):
                self._earlier.add(
                    to_batch(self.sequence[old].load(), old, self.scaler, self.learner.layout)
                )
        data = self.sequence[index].load()
        return Task(
            index=index,
            count=len(self.sequence),
            data=to_batch(data, index, self.scaler, self.learner.layout),
            episodes=torch.tensor(data.episode_ids, device=self._device),
            steps=self.allowance.steps,
            budget=self._budget(index),
            replay_batch=self.allowance.replay_batch,
            earlier=self._earlier,
        )

    def policies(self) -> list[Learner[Any]]:
        """The learner that acts on each task."""
        with seeded(self._device, self.learner.layout.seed, "policies"):
            policies = [self.strategy.policy(j, self.learner) for j in range(len(self.sequence))]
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

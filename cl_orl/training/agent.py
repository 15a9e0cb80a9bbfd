"""A learner and a strategy together, on one sequence."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.errors import UsageError
from cl_orl.randomness import seeded
from cl_orl.strategies.base.capabilities import overrides
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.stack import parts_of
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from cl_orl.training.checkpoint.policy_files import PolicyFiles
from cl_orl.training.hooks import with_adapters
from cl_orl.training.online.trainer import OnlineTrainer
from cl_orl.training.rules.memory_limit import check_memory
from cl_orl.training.rules.single_head import check_same_policy, is_told_its_task
from cl_orl.training.task_loader import TaskLoader
from cl_orl.training.task_trainer import TaskTrainer


class Agent:
    """What learns a sequence. It starts each task's training, and gives each task's policy.

    Args:
        tasks: Loads the sequence's tasks.
        precision: That of the wide hidden layers' products, within updates.
    """

    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        tasks: TaskLoader,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self.learner, self.strategy, self.tasks, self.precision = (
            learner,
            strategy,
            tasks,
            precision,
        )
        self.checkpointer = Checkpointer(learner, strategy, tasks.world)
        self.policy_files = PolicyFiles(learner, map(type, parts_of(strategy)), tasks.scaling)
        self._hides_task = (
            not is_told_its_task(learner.layout, strategy) and learner.layout.tasks > 1
        )
        if self._hides_task:
            self.policies()  # Whatever can tell the tasks apart already is refused now.

    def trainer(self, index: int, *, steps: int | None = None, begun: bool = False) -> TaskTrainer:
        """Start on this task, or with `begun` go on. `steps` makes it so many offline updates."""
        task = self.tasks.load(index)
        if not begun and (factors := self.tasks.scaling.change_at(index)) is not None:
            self._rescale(torch.as_tensor(factors, device=self.learner.layout.device))
        options: dict[str, Any] = {"begun": begun, "precision": self.precision}
        if self.tasks.budget.online and not steps:
            return OnlineTrainer(self.learner, self.strategy, task, self.tasks, **options)
        task = replace(task, steps=steps or task.steps)
        return TaskTrainer(self.learner, self.strategy, task, self.tasks.world, **options)

    def _rescale(self, factors: Tensor) -> None:
        """Bring what the strategy holds of earlier tasks to the scale of the one that begins."""
        for rows in set(self.checkpointer.measure().batches):
            vars(rows).update(vars(rows.with_states(lambda states: states * factors)))
        for part in parts_of(self.strategy):
            part.rescale(factors)

    def policies(
        self, learner: Learner[Any] | None = None, tasks: range | None = None
    ) -> list[Policy]:
        """The policies of these tasks, or of all, by default with the learner as it is now."""
        learner, every = learner or self.learner, range(len(self.tasks.sequence))
        tasks = every if tasks is None else tasks
        if not self._hides_task:
            return [self._policy(index, learner) for index in tasks]
        policies = [self._policy(index, learner) for index in every]
        with seeded(learner.layout.device, learner.layout.seed, "policies"):
            for part in parts_of(self.strategy):
                if overrides(part, "routed_policy"):
                    return [self._routed(part, policies)] * len(tasks)
            check_same_policy(policies, learner.layout, self._name)
        return policies[:1] * len(tasks)

    def _policy(self, index: int, learner: Learner[Any]) -> Policy:
        # Each has its own stream, so that no policy depends on which others are built.
        with seeded(learner.layout.device, learner.layout.seed, "policies", index):
            acting = self.strategy.policy(index, with_adapters(self.strategy, index, learner))
        if isinstance(acting, Policy):
            return acting
        if type(acting) is not type(learner):
            raise UsageError(
                f"{self._name}.policy must return the learner, `learner.copy(...)` or a "
                "`cl_orl.Policy`."
            )
        return LearnerPolicy(acting, index)

    def _routed(self, router: Strategy, policies: list[Policy]) -> Policy:
        routed = router.routed_policy(policies)
        if not isinstance(routed, Policy):
            raise UsageError(
                f"{type(router).__name__}.routed_policy must return a `cl_orl.Policy`."
            )
        return routed

    def held_bytes(self, trainer: TaskTrainer | None = None) -> int:
        """The bytes that the strategy holds now, with its own groups' optimisers in `trainer`."""
        own = trainer.updater.added_tensors() if trainer else []
        earlier = self.tasks.earlier.rows if self.tasks.earlier is not None else None
        return self.checkpointer.measure(own).nbytes + (earlier.nbytes if earlier else 0)

    def audit_memory(self, index: int) -> int:
        """The bytes that the strategy holds after this task. Too many rows are an error."""
        if self.tasks.earlier is not None:
            return self.held_bytes()
        kept = self.checkpointer.measure()
        check_memory(self._name, kept, self.tasks, index)
        return kept.nbytes

    @property
    def _name(self) -> str:
        return "+".join(type(part).__name__ for part in parts_of(self.strategy))

"""A learner and a strategy on a sequence, and the limits within which the strategy works."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble, single_task
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.algos.dynamics.world import World
from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Termination
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout
from cl_orl.randomness import seeded
from cl_orl.strategies.base.hooks import Strategy, Task
from cl_orl.strategies.base.memory import Memory
from cl_orl.strategies.base.stack import parts_of
from cl_orl.strategies.independent import Independent
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.inputs import RewardScaling, sequence_scaler, statistics, to_batch
from cl_orl.training.rules.held_rows import rows_held
from cl_orl.training.rules.single_head import check_same_policy
from cl_orl.training.task_trainer import TaskTrainer

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Budget:
    """What each task gets, whatever the strategy."""

    steps: int
    memory: int
    replay_batch: int
    begin_steps: int = 0


class Agent:
    def __init__(
        self,
        learner: Learner[Any],
        strategy: Strategy,
        sequence: Sequence[SequenceTask],
        budget: Budget,
        rewards: RewardScaling,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self.precision = precision
        self.learner, self.strategy = learner, strategy
        self.sequence, self.budget = sequence, budget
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
        self._data: Batch | None = None
        # `independent` stands for a separate run on each task, so it has a policy for each.
        single = learner.layout.heads == "single" and type(strategy) is not Independent
        self._hides_task = single and len(sequence) > 1
        if self._hides_task:
            self.policies()  # Whatever can tell the tasks apart already is refused now.

    @property
    def updates_per_task(self) -> int:
        return self.learner.model_updates + self.budget.steps

    def task(self, index: int) -> Task:
        """All that the strategy is shown while it learns this task."""
        self._data = None  # The last task's rows go before this one's are read.
        vars(self._world).update(vars(self.world(index)))
        if self._earlier is not None:
            for old in range(len(self._earlier.sizes), index):
                self._earlier.add(self.rows(old)[0])
        transitions = self.sequence[index].load()
        self._data, episodes = self._rows(transitions, index)
        self._world.fit = self._fitter(transitions, index)
        return Task(
            index=index,
            count=len(self.sequence),
            data=self._data,
            episodes=episodes,
            steps=self.updates_per_task,
            budget=self._budget(index),
            replay_batch=self.budget.replay_batch,
            earlier=self._earlier,
            begin_steps=self.budget.begin_steps,
            world=self._world,
        )

    def trainer(self, index: int, *, steps: int | None = None, begun: bool = False) -> TaskTrainer:
        """Start on this task, or with `begun` go on. `steps` replaces its number of updates."""
        task = replace(self.task(index), steps=steps or self.updates_per_task)
        return TaskTrainer(
            self.learner, self.strategy, task, self._world, begun=begun, precision=self.precision
        )

    def rows(self, index: int) -> tuple[Batch, Tensor]:
        """A task's dataset as the learner sees it, and each row's episode."""
        return self._rows(self.sequence[index].load(), index)

    def _rows(self, data: Transitions, index: int) -> tuple[Batch, Tensor]:
        rows = to_batch(data, index, self.scaler, self.learner.layout, self._rewards)
        episodes = torch.tensor(data.episode_ids, device=self._device)
        return replace(rows, extras=self.learner.extras(rows, episodes)), episodes

    def world(self, index: int) -> World:
        """For the engine's own use: its `fit` leads to the whole sequence, unlike a `Task`'s."""

        def fit(config: EnsembleConfig) -> Ensemble:
            return self._fitter(self.sequence[index].load(), index)(config)

        return World(*statistics(self.scaler, self.learner.layout), self._termination(index), fit)

    def _fitter(self, data: Transitions, index: int) -> Callable[[EnsembleConfig], Ensemble]:
        """A `World.fit` that holds this task's raw rows, on the host, and no other data."""
        layout = self.learner.layout
        raw = to_batch(data, index, None, replace(layout, device=_CPU), self._rewards)
        own = single_task(layout, index)
        return partial(_fitted_model, self.fit_model, raw, own, self._termination(index))

    def _termination(self, index: int) -> Termination | None:
        env = self.sequence[index].env
        return env.termination if env else None

    def policies(self, learner: Learner[Any] | None = None) -> list[Learner[Any]]:
        """The learner that acts on each task, by default as it is now."""
        learner = learner or self.learner
        with seeded(self._device, self.learner.layout.seed, "policies"):
            policies = [self.strategy.policy(j, learner) for j in range(len(self.sequence))]
            if any(type(policy) is not type(self.learner) for policy in policies):
                raise UsageError(
                    f"{self._name}.policy must return the learner, or `learner.copy(...)`."
                )
            if self._hides_task:
                check_same_policy(policies, self._name)
                return policies[:1] * len(policies)
        return policies

    def held_bytes(self, trainer: TaskTrainer | None = None) -> int:
        """The bytes that the strategy holds now, with its own groups' optimisers in `trainer`."""
        own: list[Tensor] = []
        if trainer is not None:
            for group in trainer.updater.hooks.own_groups:
                own += [group.network.weights, *trainer.updater.optimisers[group].state.values()]
        earlier = self._earlier.rows if self._earlier is not None else None
        return self.checkpointer.measure(own).nbytes + (earlier.nbytes if earlier else 0)

    def audit_memory(self, index: int) -> int:
        """The bytes that the strategy holds after this task. Too many rows are an error."""
        if self._earlier is not None:
            return self.held_bytes()
        kept, allowed = self.checkpointer.measure(), sum(map(self._budget, range(index + 1)))
        rows = kept.rows
        if self._data is not None and rows <= allowed < len(self._data):
            rows = rows_held(self._data, kept.data())
        if rows > allowed:
            raise UsageError(
                f"{self._name} holds {rows} transitions after task {index}, but --memory allows "
                f"{allowed}. Keep at most `task.budget` rows of each task, in any form, and "
                "neither the task nor its `data`. A slice keeps its whole tensor, so clone it."
            )
        return kept.nbytes

    @property
    def _name(self) -> str:
        return "+".join(type(part).__name__ for part in parts_of(self.strategy))

    def _budget(self, index: int) -> int:
        return min(self.budget.memory, int(self.sequence[index].provenance["transitions"]))


def _fitted_model(
    fit_model: Callable[[Ensemble, Batch], None],
    raw: Batch,
    layout: Layout,
    termination: Termination | None,
    config: EnsembleConfig,
) -> Ensemble:
    model = Ensemble(config, layout, termination)
    columns: dict[str, Any] = {name: x.to(layout.device) for name, x in raw.columns.items()}
    fit_model(model, replace(raw, **columns))
    return model

"""Reading each task of a sequence in turn, as a strategy is allowed to see it."""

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
from cl_orl.core.windows import Episodes, Window
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Termination
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout
from cl_orl.strategies.base.memory import WholeTasks, equal_shares
from cl_orl.strategies.base.task import Task
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.inputs import RewardScaling, statistics, to_batch
from cl_orl.training.online.simulators import Online, Simulators
from cl_orl.training.scaling import Scaling

FitModel = Callable[[Ensemble, Batch], None]
"""Fits a dynamics model to a task's raw rows."""
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Budget:
    """What each task gets, whatever the strategy."""

    steps: int
    """The learner's offline updates."""
    memory: int
    """The rows that may be kept of each task."""
    replay_batch: int
    """The rows that an update may rehearse."""
    begin_steps: int = 0
    """The first updates, in which only its new heads move."""
    memory_total: int | None = None
    """If given, the rows that may be kept of all tasks together, in place of `memory`."""
    online: Online | None = None

    @property
    def updates(self) -> int:
        """The learner's updates, offline and online."""
        return self.steps + (self.online.steps if self.online else 0)

    def in_windows(self, window: Window | None) -> "Budget":
        """This budget, for a learner whose rows are such windows. Each costs its K steps."""
        size, total = window.size if window else 1, self.memory_total
        if self.memory < size:
            raise UsageError(
                f"This learner's windows have {size} steps, and each costs as many rows, so a "
                f"memory of {self.memory} cannot hold one. Raise --memory{'-total' * bool(total)}."
            )
        return replace(self, memory=self.memory // size, memory_total=total and total // size)


class TaskLoader:
    """Turns the datasets of a sequence into `Task`s: normalised, on the device, one at a time.

    Args:
        learner: Gives the sizes and the device, and adds its `extras` to the rows.
        scaling: What normalises the observations.
        rewards: How the datasets' rewards are scaled and shifted.
        fit_model: Fits a dynamics model, when a learner or a selector asks for one.
        keeps_earlier: Whether to keep every earlier task's rows too, as `joint` needs.
    """

    def __init__(
        self,
        sequence: Sequence[SequenceTask],
        learner: Learner[Any],
        budget: Budget,
        scaling: Scaling,
        rewards: RewardScaling,
        fit_model: FitModel,
        *,
        keeps_earlier: bool,
    ) -> None:
        self.sequence, self.scaling = sequence, scaling
        self.budget = budget = budget.in_windows(learner.window_span)
        self._current = 0
        self._learner, self._rewards, self._fit_model = learner, rewards, fit_model
        self.updates_per_task = learner.model_updates + budget.updates
        if offline := learner.model_updates + budget.steps:
            learner.phases(offline)  # A budget that cannot be shared out is refused now.
        self._fitted_rewards: dict[int, RewardScaling] = {}
        online = budget.online
        self.simulators = Simulators(sequence, online, learner.layout) if online else None
        self.world = self.world_of(0)
        """One object that always describes the current task, so keeping it keeps no old data."""
        self.earlier = self._room_for_earlier() if keeps_earlier else None
        self.data: Batch | None = None
        """The current task's rows."""

    def load(self, index: int, *, with_experience: bool = False) -> Task:
        """Make this the current task, and return all that the strategy is shown of it.

        `with_experience` is for the end of an online task, and adds the rows of its interaction.
        """
        self.data = None  # The last task's rows go before this one's are read.
        self._current = index
        self.world.become(self.world_of(index))
        if self.earlier is not None:
            if self.scaling.change_at(index) is not None:
                self.earlier = self._room_for_earlier()
            for old in range(len(self.earlier.sizes), index):
                self.earlier.add(self.rows(old)[0])
        transitions = self._read(index, with_experience=with_experience)
        if self.simulators and with_experience and self.earlier is None:
            self.simulators.forget(index)
        self.data, episodes = self._rows(transitions, index)
        self.world.become(replace(self.world, fit=self._fitter(transitions, index)))
        return Task(
            index=index,
            count=len(self.sequence),
            data=self.data,
            episodes=episodes,
            steps=self.updates_per_task,
            budget=min(self.rows_allowed(index)[-1], len(transitions)),
            replay_batch=self.budget.replay_batch,
            earlier=self.earlier,
            begin_steps=self.budget.begin_steps,
            world=self.world,
            memory_total=self.budget.memory_total,
            description=self.sequence[index].description,
        )

    def sizes(self, index: int) -> list[int]:
        """The number of rows in each task up to this one, once it has ended."""
        new = self.budget.updates - self.budget.steps
        return [task.training_rows + new for task in self.sequence[: index + 1]]

    def rows_allowed(self, index: int) -> list[int]:
        """Each task's share of the rows that a strategy may hold once this one has ended."""
        if self.budget.memory_total is not None:
            return equal_shares(self.sizes(index), self.budget.memory_total)
        return [min(self.budget.memory, size) for size in self.sizes(index)]

    def rows(self, index: int) -> tuple[Batch, Tensor]:
        """A task's dataset as the learner sees it now, and each row's episode."""
        is_kept = self.simulators is not None and self.simulators.has_experience(index)
        return self._rows(self._read(index, with_experience=is_kept), index)

    def as_batch(self, data: Transitions, index: int) -> Batch:
        """Raw rows of a task that has been read, as the learner sees them now."""
        scaler = self.scaling.scaler(index, self._current)
        return to_batch(data, index, scaler, self._learner.layout, self._fitted_rewards[index])

    def world_of(self, index: int) -> World:
        """Any task's `World`. It leads to the whole sequence, so no strategy may be given it."""

        def fit(config: EnsembleConfig) -> Ensemble:
            return self._fitter(self._read(index), index)(config)

        scaler = self.scaling.scaler(index, self._current)
        return World(*statistics(scaler, self._learner.layout), self._termination(index), fit)

    def _room_for_earlier(self) -> WholeTasks:
        return WholeTasks(sum(self.sizes(len(self.sequence) - 2)))

    def _read(self, index: int, *, with_experience: bool = False) -> Transitions:
        task, online = self.sequence[index], self.simulators
        data = online.random_steps(index) if online and not task.has_data else task.load()
        self._fitted_rewards[index] = self._rewards.fitted_to(data)
        if not (online and with_experience):
            return data
        experience = online.experience(index)
        return experience.after(data) if task.has_data else experience.by_episode()

    def _rows(self, data: Transitions, index: int) -> tuple[Batch, Tensor]:
        layout, rows = self._learner.layout, self.as_batch(data, index)
        episodes = torch.tensor(data.episode_ids, device=layout.device)
        rows, window = (
            replace(rows, extras=self._learner.extras(rows, episodes)),
            self._learner.window_span,
        )
        return Episodes.of(rows, episodes, window) if window else rows, episodes

    def _fitter(self, data: Transitions, index: int) -> Callable[[EnsembleConfig], Ensemble]:
        """A `World.fit` that holds this task's raw rows, on the host, and no other data."""
        layout = self._learner.layout
        raw = to_batch(data, index, None, replace(layout, device=_CPU), self._fitted_rewards[index])
        own = single_task(layout, index)
        return partial(_fitted_model, self._fit_model, raw, own, self._termination(index))

    def _termination(self, index: int) -> Termination | None:
        env = self.sequence[index].env
        return env.termination if env else None


def leave_unfitted(model: Ensemble, data: Batch) -> None:
    """A `FitModel` for quick checks, in which an unfitted model will do."""


def _fitted_model(
    fit_model: FitModel,
    raw: Batch,
    layout: Layout,
    termination: Termination | None,
    config: EnsembleConfig,
) -> Ensemble:
    model = Ensemble(config, layout, termination)
    columns: dict[str, Any] = {name: x.to(layout.device) for name, x in raw.columns.items()}
    fit_model(model, replace(raw, **columns))
    return model

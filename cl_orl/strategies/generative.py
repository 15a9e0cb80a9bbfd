"""Generative replay: Liu et al., "Continual Offline RL via Diffusion-based Dual Generative
Replay" (CuGRO), 2024."""

from dataclasses import replace
from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Positive
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.labels import labelled
from cl_orl.strategies.base.memory import Memory
from cl_orl.strategies.base.state_model import StateModel
from cl_orl.strategies.base.task import Task


class GenerativeReplay(Strategy):
    """Rehearse generated rows with `bc`'s loss. Only a model of states is kept between tasks.

    As a task begins, that model generates states of the old tasks, and the learner, which is
    still as the previous task left it, gives their actions and labels.
    """

    alpha = 0.1
    capturable = True
    first_task = "plain"
    unused = ("memory",)
    presets = {"paper": {"width": 512, "most_rows": 1_000_000}}
    width: PositiveInt = 128
    """The width of the state model's three hidden layers."""
    model_share: Positive = 0.5
    """The state model's updates after each task, as a share of the learner's."""
    most_rows: PositiveInt = 100_000
    """Each old task gets as many rows as the current one has, up to this many in all."""

    def __init__(self) -> None:
        self.model: StateModel | None = None
        self.generated = Memory()
        self.rescaled: Tensor | None = None
        """What has multiplied the states' columns since the learner last saw them."""

    def rescale(self, factors: Tensor) -> None:
        self.rescaled = factors

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        if self.model is None:
            return
        in_all = min(self.most_rows, task.steps * task.replay_batch)  # No more are ever drawn.
        count = max(1, min(len(task.data), in_all // task.index))
        for old in range(task.index):
            states = self.model.sample(old, count)
            zeros = states.new_zeros(count)
            rows = Batch(states, learner.act(states, old), zeros, states, zeros, old)
            rows = labelled(rows, list(map(_distilled, learner.retained_groups())))
            if self.rescaled is not None:
                rows = replace(rows, observations=states * self.rescaled)
            self.generated.add(rows)
        if self.rescaled is not None:
            self.model.statistics = [own * self.rescaled for own in self.model.statistics]
            self.rescaled = None

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        if not self.generated:
            return None
        rows = update.once(id(self), lambda: self.generated.sample(update.task.replay_batch))
        return self.alpha * _distilled(group).drift(rows, rows.labels[group.name]).mean()

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        old, self.generated = self.generated.rows, Memory()
        if not task.is_last:
            self.model = self.model or StateModel(learner.layout, self.width)
            self.model.learn(task.data, old, max(1, round(self.model_share * task.steps)))


def _distilled(group: Group) -> Group:
    """The group, with a dynamics model held to its former outputs: these rows have no outcome."""
    return replace(group, distillation=None) if group.role == "model" else group

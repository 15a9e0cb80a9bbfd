"""One update: the learner's losses and the strategy's hooks, around the optimisers.

It is shaped for CUDA graphs: shapes are fixed within a task, state changes in place, and
nothing is read back to the host.
"""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, TargetLink
from cl_orl.core.learner import Learner
from cl_orl.core.optimiser import Optimiser
from cl_orl.strategies.base.hooks import Strategy, Task, Update
from cl_orl.training.capture.recording import refuse
from cl_orl.training.hooks import Hooks

_LONGEST_PERIOD = 10


class Due(NamedTuple):
    """What an update does. Two that agree in this run the same operations."""

    groups: tuple[Group, ...]
    warming: tuple[Group, ...]
    """Those of `groups` in which only the new head moves."""
    links: tuple[TargetLink, ...]


class _WatchedUpdate(Update):
    """An update that cannot be recorded once a hook has read its `step`."""

    def __getattribute__(self, name: str) -> Any:
        if name == "step":
            refuse("a hook reads `update.step`, and a recording would freeze it")
        return super().__getattribute__(name)


class Updater:
    """Trains on one task. Its optimisers are new, since the last task's moments do not apply."""

    def __init__(self, learner: Learner[Any], strategy: Strategy, task: Task) -> None:
        self.learner, self.task = learner, task
        self.hooks = Hooks(strategy, learner)
        self._learners_own = learner.groups()
        self.groups = self._learners_own + self.hooks.own_groups
        self._phases = learner.phases(task.steps)
        changers = ("groups", "extend_batch", "add_loss", "change_gradient")
        plain = not any(map(self.hooks.overrides, changers))
        self.optimisers = {
            group: Optimiser(
                group, one_task_only=plain, steps=len(self._turns(group)), tasks=task.index + 1
            )
            for group in self.groups
            if self._optimises(group)
        }
        self._links = learner.target_links()
        self.other_losses: dict[str, float] = {}
        """The latest losses of whatever trains itself, rather than through `optimisers`."""

    @property
    def period(self) -> int:
        """After so many updates the same groups and links are due again. 1 if that takes long."""
        period = math.lcm(*(g.period for g in self.optimisers), *(x.period for x in self._links))
        return period if period <= _LONGEST_PERIOD else 1

    def due(self, step: int) -> Due:
        groups = tuple(group for group in self.optimisers if step in self._turns(group))
        warm_up = self.task.begin_steps if self.task.index > 0 else 0
        return Due(
            groups,
            tuple(
                g for g in groups if step < self._turns(g).start + warm_up and g.network.heads > 1
            ),
            tuple(link for link in self._links if step in self._turns(link, link.start)),
        )

    def update(self, step: int, batch: Batch) -> Tensor:
        """Make update number `step` on these rows of the task. Return each due group's loss."""
        update = _WatchedUpdate(self.task, self.learner, step, batch)
        return self._apply(step, update, self.hooks.rehearsed_rows(update))

    def state(self) -> dict[str, Tensor]:
        """What a run that stops within the task has to save."""
        return {
            f"adam.{group.name}.{name}": tensor
            for group, optimiser in self.optimisers.items()
            for name, tensor in optimiser.state.items()
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in Updater.state(self).items():
            tensor.copy_(saved[name])

    def _optimises(self, group: Group) -> bool:
        return True

    def _turns(self, part: Group | TargetLink, start: int = 0) -> range:
        span = range(self.task.steps) if part.phase is None else self._phases[part.phase]
        return span[start :: part.period]

    def _apply(self, step: int, update: Update, rehearsed: Batch | None) -> Tensor:
        if rehearsed is not None:
            # Given `step`, `replace` does not read it.
            update = replace(update, step=step, batch=update.batch.extended(rehearsed))
        due, shared = self.due(step), dict[str, Any]()
        losses = [self._train(update, group, group in due.warming, shared) for group in due.groups]
        for link in due.links:
            link.target.weights.lerp_(link.source.weights, link.rate)
        return torch.stack(losses) if losses else update.batch.rewards.new_zeros(0)

    def _train(self, update: Update, group: Group, warming: bool, shared: dict[str, Any]) -> Tensor:
        with torch.enable_grad(), group.network.trainable() as weights:
            # A strategy's loss may ask the learner about other rows.
            with self.learner.sharing(shared) if group in self._learners_own else nullcontext():
                loss = update.batch.average(group.loss(update.batch))
            if (added := self.hooks.added_loss(update, group)) is not None:
                loss = loss + added
            (gradient,) = torch.autograd.grad(loss, weights)
        before = self.hooks.before_step(update, group, gradient)
        if warming:
            self.optimisers[group].step_head(gradient, self.task.index)
        else:
            self.optimisers[group].step(gradient)
        self.hooks.after_step(update, group, before)
        return loss.detach()

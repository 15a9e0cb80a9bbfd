"""One update: the learner's losses and the strategy's hooks, around the optimisers.

It is shaped for CUDA graphs: shapes are fixed within a task, state changes in place, and
nothing is read back to the host.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.batch import Batch
from cl_orl.algos.learner import Group, Learner, TargetLink
from cl_orl.engine.optimiser import Optimiser
from cl_orl.errors import UsageError
from cl_orl.strategies.base import Strategy, Task, Update


class Updater:
    """Trains on one task. Its optimisers are new, since the last task's moments do not apply."""

    def __init__(self, learner: Learner[Any], strategy: Strategy, task: Task) -> None:
        self.learner, self.strategy, self.task = learner, strategy, task
        self.groups = learner.groups() + strategy.groups(learner)
        hooks = ("groups", "extend_batch", "add_loss", "change_gradient")
        plain = not any(_overrides(strategy, hook) for hook in hooks)
        self.optimisers = {g.name: Optimiser(g, one_task_only=plain) for g in self.groups}
        self._name = type(strategy).__name__
        if len(self.optimisers) < len(self.groups):
            names = [group.name for group in self.groups]
            raise UsageError(f"{self._name}.groups must use new names, but the groups are {names}.")
        self._links = learner.target_links()
        self._sees_weights = _overrides(strategy, "change_weights")

    def due(self, step: int) -> tuple[tuple[Group, ...], tuple[TargetLink, ...]]:
        """What this update trains and which targets it moves."""
        return (
            tuple(group for group in self.groups if step % group.period == 0),
            tuple(link for link in self._links if step % link.period == 0),
        )

    def update(self, step: int, batch: Batch) -> Tensor:
        """Make update number `step` on these rows of the task. Return each due group's loss."""
        update = Update(self.task, self.learner, step, batch)
        extra = self.strategy.extend_batch(update)
        if extra is not None:
            self._check_extension(extra)
            update = replace(update, batch=batch.extended(extra)) if len(extra) else update
        groups, links = self.due(step)
        losses = [self._train(update, group) for group in groups]
        for link in links:
            link.target.weights.lerp_(link.source.weights, link.rate)
        return torch.stack(losses) if losses else batch.rewards.new_zeros(0)

    def _train(self, update: Update, group: Group) -> Tensor:
        with torch.enable_grad(), group.network.trainable() as weights:
            loss = update.batch.average(group.loss(update.batch))
            added = self.strategy.add_loss(update, group)
            if added is not None:
                if not isinstance(added, Tensor) or added.ndim != 0:
                    raise UsageError(f"{self._name}.add_loss must return a scalar tensor or None.")
                loss = loss + added
            (gradient,) = torch.autograd.grad(loss, weights)
        self._in_place("change_gradient", update, group, gradient)
        before = weights.clone() if self._sees_weights else None
        self.optimisers[group.name].step(gradient)
        if before is not None:
            self._in_place("change_weights", update, group, before)
        return loss.detach()

    def _in_place(self, hook: str, update: Update, group: Group, tensor: Tensor) -> None:
        # A returned tensor would be dropped, and the strategy would silently be fine-tuning.
        if getattr(self.strategy, hook)(update, group, tensor) is not None:
            raise UsageError(
                f"{self._name}.{hook} must change its tensor in place, with `copy_` for "
                "example, and return nothing."
            )

    def _check_extension(self, extra: object) -> None:
        if not isinstance(extra, Batch):
            kind = type(extra).__name__
            raise UsageError(f"{self._name}.extend_batch must return a Batch or None, not {kind}.")
        if len(extra) > self.task.replay_batch and not self.strategy.sees_earlier_tasks:
            raise UsageError(
                f"{self._name}.extend_batch returned {len(extra)} rows, but a fair run allows "
                f"{self.task.replay_batch}. Draw `update.task.replay_batch` rows, and raise that "
                "with --set replay_batch=N."
            )


def _overrides(strategy: Strategy, hook: str) -> bool:
    return getattr(getattr(strategy, hook), "__func__", None) is not getattr(Strategy, hook)

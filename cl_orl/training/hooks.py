"""Calling a strategy's hooks in an update, and holding them to their contract."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cl_orl.core.adapted import SomeLearner, adapted
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.strategies.base.capabilities import overrides
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.stack import parts_of
from cl_orl.strategies.base.task import Task
from cl_orl.training.rules.rehearsal import Rehearsal


def with_adapters(strategy: Strategy, index: int, learner: SomeLearner) -> SomeLearner:
    """The learner, with the adapters that the strategy's parts have for this task."""
    adapters: dict[str, nn.Module] = {}
    for part in parts_of(strategy):
        own = part.adapters(index, learner)
        if not isinstance(own, Mapping | nn.ModuleDict):
            raise _broken(part, "adapters must return a dictionary of modules, by group.")
        for name in adapters.keys() & own.keys():
            raise _broken(part, f"adapters has one for {name}, which has one already.")
        adapters |= own.items()
    return adapted(learner, adapters)


class Hooks:
    """Each part of a strategy is shown the learner's retained groups, and its own."""

    def __init__(self, strategy: Strategy, learner: Learner[Any]) -> None:
        self._parts = parts_of(strategy)
        self._shown_to = {group.name: self._parts for group in learner.retained_groups()}
        self._rehearsal = Rehearsal(self._parts)
        self.own_groups: list[Group] = []
        self._as_given: dict[Group, Group] = {}
        for part in self._parts:
            own = part.groups(learner)
            for group in own:
                loss = partial(
                    self._rehearsal.counted, part, group.name, group.loss_and_diagnostics
                )
                self.own_groups.append(replace(group, loss=loss))
                self._as_given[self.own_groups[-1]] = group
            names = [group.name for group in learner.groups() + self.own_groups]
            if len(set(names)) < len(names):
                raise _broken(part, f"groups must use new names, but the groups are {names}.")
            self._shown_to |= {group.name: [part] for group in own}

    @property
    def most_rehearsed(self) -> int:
        """The most rows that any network has rehearsed in one update."""
        return self._rehearsal.most

    def overrides(self, hook: str) -> bool:
        return any(overrides(part, hook) for part in self._parts)

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        self._rehearsal.before_update(task, learner, step)

    def rehearsed_rows(self, update: Update) -> Batch | None:
        """Begin an update. At most one part of a stack adds rows to it."""
        self._rehearsal.begin_update(update.task)
        for part in self._parts:
            if (extra := self._call(part, "extend_batch", update)) is None:
                continue
            if not isinstance(extra, Batch):
                kind = type(extra).__name__
                raise _broken(part, f"extend_batch must return a Batch or None, not {kind}.")
            self._rehearsal.extended(part, extra)
            return extra if len(extra) else None
        return None

    def added_loss(self, update: Update, group: Group) -> Tensor | None:
        total = None
        for part in self._shown_to.get(group.name, []):
            if (added := self._call(part, "add_loss", update, group)) is None:
                continue
            if not isinstance(added, Tensor) or added.ndim != 0:
                raise _broken(part, "add_loss must return a scalar tensor or None.")
            total = added if total is None else torch.add(total, added)
        return total

    def before_step(self, update: Update, group: Group, gradient: Tensor) -> Tensor | None:
        """Let it change the gradient. Return the weights, if `after_step` needs them."""
        if group.name not in self._shown_to:
            return None
        self._in_place("change_gradient", update, group, gradient)
        return group.network.weights.clone() if self.overrides("change_weights") else None

    def after_step(self, update: Update, group: Group, before: Tensor | None) -> None:
        if before is not None:
            self._in_place("change_weights", update, group, before)

    def _in_place(self, hook: str, update: Update, group: Group, tensor: Tensor) -> None:
        for part in self._shown_to[group.name]:
            # A returned tensor would be dropped, and the strategy would silently be fine-tuning.
            if self._call(part, hook, update, group, tensor) is not None:
                raise _broken(
                    part,
                    f"{hook} must change its tensor in place, with `copy_` for example, and "
                    "return nothing.",
                )

    def _call(
        self, part: Strategy, hook: str, update: Update, group: Group | None = None, *more: Tensor
    ) -> Any:
        if not overrides(part, hook):
            return None
        given = [] if group is None else [self._as_given.get(group, group)]
        name = None if group is None else group.name
        return self._rehearsal.counted(part, name, getattr(part, hook), update, *given, *more)


def _broken(part: Strategy, rule: str) -> UsageError:
    return UsageError(f"{type(part).__name__}.{rule}")

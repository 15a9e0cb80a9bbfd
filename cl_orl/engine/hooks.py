"""Calling a strategy's hooks in an update, and holding them to their contract."""

from typing import Any

import torch
from torch import Tensor

from cl_orl.algos.batch import Batch
from cl_orl.algos.groups import Group
from cl_orl.algos.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.strategies.base import Strategy, Update
from cl_orl.strategies.promises import overrides
from cl_orl.strategies.stack import parts_of


class Hooks:
    """Each part of a strategy is shown the learner's retained groups, and its own."""

    def __init__(self, strategy: Strategy, learner: Learner[Any]) -> None:
        self._parts = parts_of(strategy)
        self._shown_to = {group.name: self._parts for group in learner.retained_groups()}
        self.own_groups: list[Group] = []
        for part in self._parts:
            own = part.groups(learner)
            self.own_groups += own
            names = [group.name for group in learner.groups() + self.own_groups]
            if len(set(names)) < len(names):
                raise _broken(part, f"groups must use new names, but the groups are {names}.")
            self._shown_to |= {group.name: [part] for group in own}

    def overrides(self, hook: str) -> bool:
        return any(overrides(part, hook) for part in self._parts)

    def rehearsed_rows(self, update: Update) -> Batch | None:
        """At most one part of a stack adds rows."""
        for part in self._parts:
            if (extra := part.extend_batch(update)) is None:
                continue
            if not isinstance(extra, Batch):
                kind = type(extra).__name__
                raise _broken(part, f"extend_batch must return a Batch or None, not {kind}.")
            if len(extra) > update.task.replay_batch and not part.sees_earlier_tasks:
                raise _broken(
                    part,
                    f"extend_batch returned {len(extra)} rows, but a fair run allows "
                    f"{update.task.replay_batch}. Draw `update.task.replay_batch` rows, and raise "
                    "that with --set replay_batch=N.",
                )
            return extra if len(extra) else None
        return None

    def added_loss(self, update: Update, group: Group) -> Tensor | None:
        total = None
        for part in self._shown_to.get(group.name, []):
            if (added := part.add_loss(update, group)) is None:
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
            if getattr(part, hook)(update, group, tensor) is not None:
                raise _broken(
                    part,
                    f"{hook} must change its tensor in place, with `copy_` for example, and "
                    "return nothing.",
                )


def _broken(part: Strategy, rule: str) -> UsageError:
    return UsageError(f"{type(part).__name__}.{rule}")

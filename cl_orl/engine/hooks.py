"""Calling a strategy's hooks in an update, and holding them to their contract."""

from torch import Tensor

from cl_orl.algos.batch import Batch
from cl_orl.algos.groups import Group
from cl_orl.errors import UsageError
from cl_orl.strategies.base import Strategy, Update


class Hooks:
    def __init__(self, strategy: Strategy, retained: list[Group]) -> None:
        """Only the `retained` groups are shown to the strategy."""
        self._strategy, self.name = strategy, type(strategy).__name__
        self._retained = {group.name for group in retained}

    def overrides(self, hook: str) -> bool:
        own = getattr(getattr(self._strategy, hook), "__func__", None)
        return own is not getattr(Strategy, hook)

    def rehearsed_rows(self, update: Update) -> Batch | None:
        extra = self._strategy.extend_batch(update)
        if extra is None:
            return None
        if not isinstance(extra, Batch):
            kind = type(extra).__name__
            raise UsageError(f"{self.name}.extend_batch must return a Batch or None, not {kind}.")
        if len(extra) > update.task.replay_batch and not self._strategy.sees_earlier_tasks:
            raise UsageError(
                f"{self.name}.extend_batch returned {len(extra)} rows, but a fair run allows "
                f"{update.task.replay_batch}. Draw `update.task.replay_batch` rows, and raise that "
                "with --set replay_batch=N."
            )
        return extra if len(extra) else None

    def added_loss(self, update: Update, group: Group) -> Tensor | None:
        added = self._strategy.add_loss(update, group) if group.name in self._retained else None
        if added is not None and (not isinstance(added, Tensor) or added.ndim != 0):
            raise UsageError(f"{self.name}.add_loss must return a scalar tensor or None.")
        return added

    def before_step(self, update: Update, group: Group, gradient: Tensor) -> Tensor | None:
        """Let it change the gradient. Return the weights, if `after_step` needs them."""
        if group.name not in self._retained:
            return None
        self._in_place("change_gradient", update, group, gradient)
        return group.network.weights.clone() if self.overrides("change_weights") else None

    def after_step(self, update: Update, group: Group, before: Tensor | None) -> None:
        if before is not None:
            self._in_place("change_weights", update, group, before)

    def _in_place(self, hook: str, update: Update, group: Group, tensor: Tensor) -> None:
        # A returned tensor would be dropped, and the strategy would silently be fine-tuning.
        if getattr(self._strategy, hook)(update, group, tensor) is not None:
            raise UsageError(
                f"{self.name}.{hook} must change its tensor in place, with `copy_` for "
                "example, and return nothing."
            )

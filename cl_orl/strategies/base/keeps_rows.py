"""The base of every strategy that keeps transitions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.memory import Memory
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector, selected_rows
from cl_orl.strategies.selectors.random import RandomTransition
from cl_orl.strategies.selectors.reservoir import Reservoir


class KeepsRows(Strategy, RandomTransition):
    """A strategy that keeps rows of each task but the last, in `self.memory`.

    Its own `select`, or the selector that `--select` names, chooses `task.budget` rows as a task
    ends. Under `--memory-total`, rows of earlier tasks are evicted to make room for them.
    """

    capturable = True
    first_task = "plain"
    default_selector: ClassVar[str | None] = None
    """The name that `--select` has by default."""
    labellers: Sequence[Any] | None = ()
    """The later parts of its stack that label its rows. None if another part fills the memory."""
    selector: Selector | None = None
    """The choice of `--select`, which overrides the strategy's own `select`."""

    @cached_property
    def memory(self) -> Memory:
        """The kept rows. `if self.memory:` is false during the first task."""
        # Made on first use, so that a subclass's __init__ need not call this class's.
        return Memory()

    def label(self, rows: Batch, learner: Learner[Any]) -> Batch:
        """Return the chosen rows as they are to be stored, with any further `labels`.

        Args:
            rows: The rows that were selected as their task ended.
            learner: The learner, as that task left it.
        """
        return rows

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        if self.labellers is None or task.is_last:
            return
        selector, memory, total = self.selector or self, self.memory, task.memory_total
        if total is not None and isinstance(selector, Reservoir):
            *staying, budget = selector.admit(len(task.data), memory.sizes, total)
            memory.keep_first(staying)
            memory.proportional = True
            task = replace(task, budget=budget)
        rows = None
        if task.budget:
            chosen = selected_rows(selector, task, learner)
            rows = _labelled_by([self, *self.labellers], chosen, learner)
        memory.add(rows)
        if total is not None:
            memory.shrink_to(total)

    def share_memory(self, keepers: Sequence["KeepsRows"]) -> None:
        """Share one memory among `keepers`, the parts of a stack. The first of them fills it."""
        first, *others = keepers
        self.memory, self.labellers = first.memory, others if self is first else None

    def rehearsed(self, update: Update) -> Batch:
        """Draw `replay_batch` rows from memory. Every hook of one `update` gets the same rows."""
        return update.once(self.memory, lambda: self.memory.sample(update.task.replay_batch))


def _labelled_by(parts: Sequence[KeepsRows], rows: Batch, learner: Learner[Any]) -> Batch:
    """These rows with the labels of every part."""
    for part in parts:
        labelled = part.label(rows, learner)
        if not isinstance(labelled, Batch):
            raise UsageError(
                f"{type(part).__name__}.label must return the rows, as in "
                f"`dataclasses.replace(rows, labels=...)`, not {type(labelled).__name__}."
            )
        rows = replace(labelled, labels=rows.labels | labelled.labels)
    return rows

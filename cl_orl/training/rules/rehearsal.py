"""Holding a strategy to `replay_batch` rehearsed rows an update, whichever hooks draw them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.strategies.base.capabilities import overrides
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.keeps_rows import KeepsRows
from cl_orl.strategies.base.task import Task
from cl_orl.training.rules.row_counter import Draws, RowCounter

T = TypeVar("T")
_SEARCH_PERIOD, _SEARCHES = 100, 3
"""Kept rows are looked for in the first few updates of every so many."""


class Rehearsal:
    """Counts the rows that each network rehearses in an update, and refuses too many.

    They are the rows that `extend_batch` adds, and the kept rows that the other hooks read.
    The parts of a stack that share a memory share one limit. Each other part has its own.
    """

    def __init__(self, parts: Sequence[Strategy]) -> None:
        self.most = 0
        """The most rows that a network has rehearsed in one update, for all parts together."""
        self._parts, self._updates = parts, 0
        self._counter: RowCounter | None = None
        self._limit = 0
        self._acting_between = [part for part in parts if overrides(part, "before_update")]
        self._draws = defaultdict[tuple[int, str | None], Draws](dict)
        """By the part's `id` and the group's name, where None is every group."""
        self._read_between: dict[tuple[int, str | None], Draws] = {}

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        """Call that hook of each part. What it reads counts if it also changes the weights."""
        self._read_between.clear()
        for part in self._acting_between:
            counter = self._counter or self._search(task)
            if not counter.has_rows:
                part.before_update(task, learner, step)
                continue
            counter.draws, versions = {}, _versions(learner)
            with counter:
                part.before_update(task, learner, step)
            if counter.draws and _versions(learner) != versions:
                self._read_between[id(part), None] = counter.draws
                self._start_counting(counter)  # Now, since the update itself may be a replay.
                self._check(part, None)

    def begin_update(self, task: Task) -> None:
        counter = self._counter
        if counter is None or self._updates % _SEARCH_PERIOD < _SEARCHES:
            counter = self._search(task)
        self._updates += 1
        self._start_counting(counter)

    def counted(self, part: Strategy, group: str | None, hook: Callable[..., T], *given: Any) -> T:
        """Call a hook of this part, and count what it reads for this group, or for all."""
        if self._counter is None or not self._counter.has_rows:
            return hook(*given)
        self._counter.draws = self._draws[id(part), group]
        with self._counter:
            result = hook(*given)
        self._check(part, group)
        return result

    def extended(self, part: Strategy, extra: Batch) -> None:
        """Count the rows that this part adds to the batch, which it may have made up."""
        assert self._counter is not None
        draws = self._counter.draws = self._draws[id(part), None]
        self._counter.read(extra.observations)
        draws["made up"] = max(0, len(extra) - sum(draws.values()))
        self._check(part, None)

    def _search(self, task: Task) -> RowCounter:
        self._counter, self._limit = RowCounter(task, self._parts), task.replay_batch
        return self._counter

    def _start_counting(self, counter: RowCounter) -> None:
        counter.forget_draws()
        self._draws.clear()
        self._draws.update({key: dict(draws) for key, draws in self._read_between.items()})

    def _check(self, part: Strategy, group: str | None) -> None:
        self.most = max(self.most, self._rows(self._parts, group))
        keepers = [other for other in self._parts if isinstance(other, KeepsRows)]
        sharers = keepers if isinstance(part, KeepsRows) else [part]
        rows = self._rows([other for other in sharers if not _may_draw_more(other)], group)
        if rows > self._limit:
            raise UsageError(
                f"An update of {type(part).__name__} rehearses {rows} rows, but a fair run allows "
                f"{self._limit}. Draw `update.task.replay_batch` rows once, as "
                "`self.rehearsed(update)` does, and raise that with --set replay_batch=N. A method "
                "that needs more says `rehearses_more = True`, and its results show how many."
            )

    def _rows(self, parts: Sequence[Strategy], group: str | None) -> int:
        draws: Draws = {}
        for part in parts:
            draws |= self._draws[id(part), None] | self._draws[id(part), group]
        return sum(draws.values())


def _versions(learner: Learner[Any]) -> list[int]:
    return [network.weights._version for network in learner.networks.values()]


def _may_draw_more(part: Strategy) -> bool:
    return part.sees_earlier_tasks or part.rehearses_more

"""The task orders of a sweep: those that `--tasks` lists, and the shuffled ones of `--orders`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import factorial, prod
from pathlib import Path
from typing import Any

import numpy as np

from cl_orl.config.options import task_numbers
from cl_orl.config.spelling import Repeated
from cl_orl.errors import UsageError
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence_file import TaskEntry


def task_lists(tasks: Any) -> Sequence[list[int] | None]:
    """Each list of task numbers in a sweep's `tasks`. None stands for the sequence's own.

    There are several if `--tasks` is repeated, or if the value is a list of lists.
    """

    def is_a_list(item: Any) -> bool:
        return "," in item if isinstance(item, str) else hasattr(item, "__len__")

    is_nested = isinstance(tasks, list | tuple) and any(map(is_a_list, tasks))
    has_several = is_nested or isinstance(tasks, Repeated)
    return [task_numbers(each) for each in (tasks if has_several else [tasks])]


def in_orders(plan: Plan, count: int) -> list[Plan]:
    """The sequence in `count` distinct orders: its own, and then shuffled ones.

    The shuffles are always the same, and a larger `count` only adds to them.
    """
    keys = [task_key(entry) for entry in plan.entries]
    possible = factorial(len(keys)) // prod(map(factorial, Counter(keys).values()))
    if count > possible:
        raise UsageError(
            f"--orders is {count:,}, but the tasks of {plan.name} have only {possible:,} "
            f"order{'s' * (possible > 1)}. Lower it, or choose more tasks with --tasks."
        )
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    stream = np.random.RandomState(0)
    orders = {tuple(keys): plan.entries}
    while len(orders) < count:
        places = stream.permutation(len(keys))
        orders.setdefault(tuple(keys[i] for i in places), [plan.entries[i] for i in places])
    return [replace(plan, entries=entries) for entries in orders.values()]


def task_key(entry: TaskEntry) -> tuple[str, int | None]:
    """A key that is equal for entries which describe the same task."""
    # NumPy abbreviates long arrays, so data in memory is told apart by its address.
    return repr(entry), None if isinstance(entry.data, str | Path) else id(entry.data)

"""The contract of a memory selector."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.strategies.base.hooks import Configurable
from cl_orl.strategies.base.task import Task


class Selector(Configurable, ABC):
    """The base of the rules that choose which rows a strategy keeps when a task ends.

    An annotated class attribute, such as `power: float = 1.0`, is a setting: `--set
    select.power=2`.
    """

    @abstractmethod
    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor | Batch:
        """Return the indices of the rows of `task.data` to keep, or a `Batch` of made-up rows.

        Put the best first: under `--memory-total`, later tasks evict them from the end.

        Args:
            task: The task that is ending, with its data.
            learner: The learner, as that task left it.
            budget: The most rows to return. The data has at least that many.
        """


def selected_rows(selector: Selector, task: Task, learner: Learner[Any]) -> Batch:
    """The rows that a selector chooses. An answer of the wrong form or size is an error."""
    chosen = selector.select(task, learner, task.budget)
    method = f"{type(selector).__name__}.select"
    rows = chosen if isinstance(chosen, Batch) else task.data[_indices(chosen, method, task)]
    if not 0 < len(rows) <= task.budget:
        raise UsageError(
            f"{method} returned {len(rows)} rows. Return at most `budget`, {task.budget}, "
            "and at least one."
        )
    return rows


def _indices(chosen: Any, method: str, task: Task) -> Tensor:
    try:
        rows = torch.as_tensor(chosen)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(
            f"{method} must return row indices, not {type(chosen).__name__}."
        ) from None
    if rows.ndim != 1 or len(rows) == 0 or rows.is_floating_point() or rows.dtype == torch.bool:
        raise UsageError(
            f"{method} must return a flat, non-empty list of integer row indices, "
            f"not {rows.dtype} of shape {list(rows.shape)}."
        )
    if rows.min() < 0 or rows.max() >= len(task.data):
        raise UsageError(
            f"{method} returned indices from {int(rows.min())} to {int(rows.max())}. "
            f"The task's rows are 0 to {len(task.data) - 1}."
        )
    return rows.long()

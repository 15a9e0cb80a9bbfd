"""Holding a strategy to the rows that `--memory` allows."""

from cl_orl.errors import UsageError
from cl_orl.training.checkpoint.encoding import Encoder
from cl_orl.training.rules.held_rows import rows_held
from cl_orl.training.task_loader import TaskLoader


def check_memory(strategy: str, kept: Encoder, tasks: TaskLoader, index: int) -> None:
    """Refuse a strategy that holds too many rows after this task. `kept` has seen its state."""
    allowed, rows = sum(map(tasks.rows_allowed, range(index + 1))), kept.rows
    if tasks.data is not None and rows <= allowed < len(tasks.data):
        rows = rows_held(tasks.data, kept.data())
    if rows > allowed:
        raise UsageError(
            f"{strategy} holds {rows} transitions after task {index}, but --memory allows "
            f"{allowed}. Keep at most `task.budget` rows of each task, in any form, and "
            "neither the task nor its `data`. A slice keeps its whole tensor, so clone it."
        )

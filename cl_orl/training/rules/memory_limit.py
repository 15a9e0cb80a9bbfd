"""Holding a strategy to the rows that `--memory` or `--memory-total` allows."""

from cl_orl.errors import UsageError
from cl_orl.training.checkpoint.encoding import Encoder
from cl_orl.training.rules.held_rows import LooseRows
from cl_orl.training.task_loader import TaskLoader


def check_memory(strategy: str, kept: Encoder, tasks: TaskLoader, index: int) -> None:
    """Refuse a strategy that holds too many rows after this task. `kept` has encoded its state."""
    allowed, rows = sum(tasks.rows_allowed(index)), kept.rows
    if tasks.data is not None and rows <= allowed < sum(tasks.sizes(index)):
        loose = LooseRows(kept.data(), kept.batches)
        loose.look_for(tasks.data)
        # Only a strategy that keeps rows outside batches has the earlier tasks read again.
        for earlier in range(index) if loose.count else ():
            if tasks.sequence[earlier].has_data:
                loose.look_for(tasks.rows(earlier)[0])
        rows += loose.count
    if rows <= allowed:
        return
    option, rule = "--memory", "Keep at most `task.budget` rows of each task"
    if tasks.budget.memory_total is not None:
        option = "--memory-total"
        rule = "Evict earlier tasks' rows, as `KeepsRows` does. Keep at most `task.memory_total`"
    raise UsageError(
        f"{strategy} holds {rows} transitions after task {index}, but {option} allows {allowed}. "
        f"{rule}, in any form, and neither the task nor its `data`. A slice keeps its whole "
        "tensor, so clone it."
    )

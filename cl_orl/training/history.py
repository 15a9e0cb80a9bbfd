"""What a run has measured so far. It is saved with each checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cl_orl.training.checkpoint.tensor_files import read_tensors, readable


@dataclass
class History:
    """How far a run has got, and all that it has measured so far."""

    task: int = 0
    step: int = 0
    returns: list[list[float | None]] = field(default_factory=list)
    policies: list[list[str | None]] = field(default_factory=list)
    """The file of the policy behind each of `returns`, or None where `eval_tasks` left it out."""
    curves: list[dict[str, Any]] = field(default_factory=list)
    machines: list[dict[str, Any]] = field(default_factory=list)
    train_seconds: float = 0.0
    total_seconds: float = 0.0
    parameters: int = 0
    added_parameters: int = 0
    """The most floating-point numbers, rows apart, that the strategy has carried out of a task."""
    memory_bytes: int = 0
    """The most that the strategy has carried out of a task."""
    peak_bytes: int = 0
    """The most that it has held, within tasks too."""
    initial_bytes: int = 0
    """What it held before any hook ran, in which runs that share a first task may differ."""
    rehearsed_rows: int = 0
    """The most rows that it has rehearsed in one update."""
    model_errors: list[list[list[float]]] = field(default_factory=list)
    """After each task, the `HoldoutErrors` on every task so far."""
    losses: list[dict[str, Any]] = field(default_factory=list)
    """Now and then: `updates`, `task`, and the means over a block of `losses` and `diagnostics`."""
    snapshots: list[str] = field(default_factory=list)
    """In a first task that runs share, the file of the learner's weights at each of `curves`."""
    known_returns: dict[str, dict[str, float] | None] = field(default_factory=dict)
    """In a first task that runs share, what its `Scorer` knew at the end."""


def earlier_machines(checkpoint: Path) -> list[dict[str, Any]]:
    """The `machines` of the run that left this checkpoint. There are none if it has not begun."""
    if not checkpoint.exists():
        return []
    _, content = read_tensors(checkpoint)
    with readable(checkpoint):
        return list(content["record"]["machines"])

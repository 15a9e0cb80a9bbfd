"""What evaluating a finished run gives. Printing one gives its table."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from cl_orl.reporting.provenance import origin, scale
from cl_orl.reporting.text import lines, number, pad, printable


class TaskRow(BaseModel):
    """One task's row in an assessment."""

    task: int
    name: str
    origin: str
    """Of the data that it was learned from."""


class Measured(TaskRow):
    """What a task's policy earned in its simulator."""

    score: float
    references: dict[str, Any] | None
    is_metaworld_v2: bool = False
    """Whether it was learned from such data."""
    mean_return: float
    standard_error: float | None
    """Of the mean return, over episodes."""
    returns: list[float]
    measures: dict[str, list[float]]
    """All that was measured of each episode, by name: its `return`, `length` and any `success`."""


class Estimated(TaskRow):
    """What FQE estimates that a task's policy is worth."""

    estimated_value: float


class Assessment(BaseModel):
    """The outcome of assessing a finished run's policies at one stage."""

    after: int | None
    """The last task that had been learned, or None before training."""
    seed: int

    def _table(self, note: str, tasks: Sequence[TaskRow], columns: dict[str, list[str]]) -> str:
        stage = "before training" if self.after is None else f"after task {self.after}"
        data = origin([dict(task) for task in tasks])
        names = pad(["task", *(f"{task.task}  {printable(task.name)}" for task in tasks)], "<")
        table = lines(names, *(pad([title, *cells], ">") for title, cells in columns.items()))
        return f"The policies {stage} ({data} data), evaluation seed {self.seed}\n{note}\n\n{table}"


class Evaluation(Assessment):
    """Returns that were measured in the simulators."""

    method: str = "rollouts"
    episodes: int
    tasks: list[Measured]

    def __str__(self) -> str:
        columns = {
            "score": [number(task.score) for task in self.tasks],
            "return": [number(task.mean_return, 2) for task in self.tasks],
            "standard error": [number(task.standard_error, 2) for task in self.tasks],
        }
        note = f"Means of {self.episodes:,} episodes. {scale([dict(task) for task in self.tasks])}"
        return self._table(note, self.tasks, columns)


class Estimates(Assessment):
    """Values that were estimated from data."""

    method: str = "fqe"
    gamma: float
    steps: int
    tasks: list[Estimated]

    def __str__(self) -> str:
        values = [f"{task.estimated_value:.4g}" for task in self.tasks]
        return self._table(
            _fqe_note(self.steps, self.gamma), self.tasks, {"estimated value": values}
        )


class EstimatedMatrix(BaseModel):
    """FQE's values in the shape of a run's `scores`, and the usual metrics of them."""

    method: str = "fqe"
    seed: int
    gamma: float
    steps: int
    tasks: list[str]
    values: list[list[float | None]]
    """None for a task that had not been learned yet."""
    metrics: dict[str, float | None]

    def __str__(self) -> str:
        names = list(map(printable, self.tasks))
        columns = [
            pad(
                [name, *("" if row[j] is None else f"{row[j]:.4g}" for row in self.values[1:])], ">"
            )
            for j, name in enumerate(names)
        ]
        matrix = lines(pad(["estimated value on", *(f"after {x}" for x in names)], "<"), *columns)
        known = {f"estimated {k}": f"{x:.4g}" for k, x in self.metrics.items() if x is not None}
        metrics = lines(pad(list(known), "<"), pad(list(known.values()), ">"))
        return f"{_fqe_note(self.steps, self.gamma)}\n\n{matrix}\n\n{metrics}"


def _fqe_note(steps: int, gamma: float) -> str:
    return (
        f"Estimates, not measured returns: FQE on each task's data, {steps:,} updates.\n"
        f"A value sums the rewards from a start state, discounted by {gamma}, with no time limit."
    )

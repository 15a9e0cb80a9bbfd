"""Progress and notices, on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("cl_orl")

_MOST_SCORES_SHOWN = 8


class Display(logging.Handler):
    """Shows a run's progress and notices: a bar on a terminal, or a line per evaluation.

    Unless it is `visible`, it shows only warnings.
    """

    def __init__(self, visible: bool, *, once: bool = False) -> None:
        """With `once`, a notice that has been shown is not shown again."""
        super().__init__(logging.INFO if visible else logging.WARNING)
        self._once, self._shown = once, set[str]()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("updates,"),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
            redirect_stdout=False,
            disable=not (visible and self._console.is_terminal),
        )

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._console.print(message, soft_wrap=True)
        if self._once:
            self._shown.add(message)

    @contextmanager
    def notices(self) -> Iterator[None]:
        """Show the package's log messages here, and only here."""
        before = log.level, log.propagate
        log.setLevel(logging.INFO)
        log.propagate = False
        log.addHandler(self)
        try:
            yield
        finally:
            log.removeHandler(self)
            log.setLevel(before[0])
            log.propagate = before[1]

    @contextmanager
    def bar(self, tasks: list[str], done: int, total: int) -> Iterator[None]:
        self._tasks = tasks
        self._id = self._bar.add_task("", completed=done, total=total)
        with self._bar:
            yield

    def advanced(self, task: int, updates: int, phase: str = "") -> None:
        task = min(task, len(self._tasks) - 1)
        description = f"{self._tasks[task]} ({task + 1} of {len(self._tasks)})"
        description += f", {phase}" if phase else ""
        self.show(updates, description)

    def show(self, updates: int, description: str) -> None:
        self._bar.update(self._id, completed=updates, description=description)

    def wants_stop(self) -> bool:
        return False

    def evaluated(self, point: dict[str, Any]) -> None:
        first = max(0, (point["task"] or 0) + 1 - _MOST_SCORES_SHOWN)
        shown = point["scores"][first : first + _MOST_SCORES_SHOWN]
        if len(shown) < len(point["scores"]):
            scored = [place for place, score in enumerate(shown) if score is not None] or [0]
            first, shown = first + scored[0], shown[scored[0] : scored[-1] + 1]
        scores = " ".join("   n/a" if score is None else f"{score:6.1f}" for score in shown)
        which = f" from task {first}" if len(point["scores"]) > len(shown) else ""
        seconds = self._bar.tasks and self._bar.tasks[0].time_remaining
        left = f"   {timedelta(seconds=round(seconds))} left" if seconds else ""
        log.info("%9s updates: scores%s %s%s", f"{point['updates']:,}", which, scores, left)

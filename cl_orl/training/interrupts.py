"""Letting a run reach a checkpoint before a signal ends it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the first SIGINT or SIGTERM in a list, for the caller. A second one raises."""
    received: list[int] = []

    def handle(number: int, frame: FrameType | None) -> None:
        if received:
            raise Stopped(number)
        received.append(number)

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is not None]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread may handle signals.
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Observer(Protocol):
    """Whoever shows a run's progress, and may ask it to stop."""

    def advanced(self, task: int, updates: int, phase: str = "") -> None:
        """The run has made this many updates in all, and is in this phase of this task."""

    def evaluated(self, point: dict[str, Any]) -> None:
        """This point was added to the curves."""

    def wants_stop(self) -> bool:
        """Whether the run should save itself and stop, as it does on a signal."""


class StopRequests:
    """Signals, and the observer's wish to stop. Strategies can reach it, so it knows no run."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.signals: list[int] = []

    def pending(self) -> bool:
        if not self.signals and self.observer.wants_stop():
            self.signals.append(signal.SIGTERM)
        return bool(self.signals)

    def obey(self) -> None:
        if self.pending():
            raise Stopped(self.signals[0])

"""Several runs in the threads of one process, so that their kernels share a GPU.

Separate processes would only get slices of its time. But a run seeds the process's global
generators, so runs take turns at Python. One steps aside while it waits for the GPU or
evaluates, and finds the generators as it left them. Its numbers are then those of a run alone.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch

from cl_orl.randomness import GlobalStates, global_generator

_process = threading.Lock()
_thread = threading.local()


class _Turn:
    def __init__(self, device: torch.device) -> None:
        self._device, self.is_held = device, False
        self._states: GlobalStates | None = None
        # Graphs that shared a generator's state would race to set its seed and offset.
        self._on_gpu = torch.Generator(device) if device.type == "cuda" else None

    def take(self) -> None:
        _process.acquire()
        self.is_held = True
        if self._states is not None:
            self._states.restore()
        if self._on_gpu is not None:
            usual = global_generator(self._device)
            self._others = usual.graphsafe_get_state()
            usual.graphsafe_set_state(self._on_gpu)

    def give(self) -> None:
        self._states = GlobalStates(torch.device("cpu"))
        if self._on_gpu is not None:
            global_generator(self._device).graphsafe_set_state(self._others)
        self.is_held = False
        _process.release()


@contextmanager
def alone() -> Iterator[None]:
    """For a run that keeps the process to itself until it ends."""
    with _process:
        yield


@contextmanager
def sharing(device: torch.device) -> Iterator[None]:
    """For a run that takes turns. On a GPU it has a stream of its own."""
    turn = _Turn(device)
    turn.take()
    _thread.turn = turn
    try:
        # For good, or the first run to end would restore TF32 under the others.
        torch.set_float32_matmul_precision("highest")
        on_gpu = device.type == "cuda"
        with torch.cuda.stream(torch.cuda.Stream(device)) if on_gpu else nullcontext():
            yield
    finally:
        del _thread.turn
        turn.give()


@contextmanager
def aside() -> Iterator[None]:
    """Let other runs go on. Nothing within may use a global generator."""
    turn = getattr(_thread, "turn", None)
    with nullcontext() if turn is None else _between(turn.give, turn.take):
        yield


@contextmanager
def held() -> Iterator[None]:
    """Have the turn, even within `aside`."""
    turn = getattr(_thread, "turn", None)
    with nullcontext() if turn is None or turn.is_held else _between(turn.take, turn.give):
        yield


def wait_for(device: torch.device) -> None:
    """Step aside until the device has done this run's work."""
    with aside():
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()


@contextmanager
def _between(begin: Callable[[], None], end: Callable[[], None]) -> Iterator[None]:
    begin()
    try:
        yield
    finally:
        end()

"""Where a sweep's jobs run: in processes on this machine, or on a Dask cluster."""

import os
import signal
import threading
import time
from concurrent.futures import Future
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from joblib.externals.loky import ProcessPoolExecutor

from cl_orl.envs.rollouts import usable_cores
from cl_orl.errors import UsageError
from cl_orl.experiment.jobs import Job, perform

# These networks leave a GPU mostly idle, but each process takes a share of its memory.
_WORKERS_PER_GPU = 4


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def start(self, job: Job, progress: Path) -> "Future[None]": ...

    def close(self) -> None:
        """Call this once the jobs have been told to stop."""


class LocalWorkers:
    """Each is a pool of one process, so that its death costs no other worker its job."""

    def __init__(self, count: int | None, device: str, threads: int) -> None:
        """The first starts importing PyTorch at once, while the caller does the same."""
        self._environment = {"OMP_NUM_THREADS": str(threads)}
        self._pools = {0: self._new_pool()}
        self._running: dict[int, Future[None]] = {}
        self._pools[0].submit(_warm_up)
        self._wanted = count, device, threads

    def has_room(self) -> bool:
        return sum(not future.done() for future in self._running.values()) < len(self._devices)

    @cached_property
    def _devices(self) -> list[str]:
        return worker_devices(*self._wanted)

    def start(self, job: Job, progress: Path) -> "Future[None]":
        busy = {slot for slot, future in self._running.items() if not future.done()}
        slot = min(set(range(len(busy) + 1)) - busy)
        if slot not in self._pools:
            self._pools[slot] = self._new_pool()
        work = (perform, job, progress, self._devices[slot])
        try:
            future: Future[None] = self._pools[slot].submit(*work)
        except RuntimeError:  # Its process has died.
            self._pools[slot] = self._new_pool()
            future = self._pools[slot].submit(*work)
        self._running[slot] = future
        return future

    def close(self) -> None:
        """A busy worker is left to save its checkpoint."""
        for slot, pool in self._pools.items():
            pool.shutdown(kill_workers=slot not in self._running or self._running[slot].done())

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(
            1, initializer=_serve, initargs=(os.getpid(),), env=self._environment
        )


def worker_devices(count: int | None, device: str, threads: int) -> list[str]:
    """One for each local worker. Without a `count`, they fill the cores or the GPUs."""
    import torch

    from cl_orl.engine.placement import choose_device

    usual, chosen = max(1, usable_cores() // threads), [device]
    if choose_device(device).type == "cuda":
        if ":" not in device:
            chosen = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        usual = min(usual, _WORKERS_PER_GPU * len(chosen))
    return [chosen[slot % len(chosen)] for slot in range(count or usual)]


class DaskWorkers:
    """Dask is given every job that is ready, so that an adaptive cluster can grow to fit."""

    def __init__(self, scheduler: Any) -> None:
        """`scheduler` is an address, a cluster or a client."""
        try:
            client_class = import_module("distributed").Client
        except ModuleNotFoundError:
            raise UsageError("--scheduler needs an extra: pip install 'cl-orl[dask]'.") from None
        self._own = not isinstance(scheduler, client_class)
        try:
            self._client = client_class(scheduler, set_as_default=False) if self._own else scheduler
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(
                f"Cannot reach the Dask scheduler {scheduler} ({error}). Check --scheduler."
            ) from error
        self._executor = self._client.get_executor(pure=False)

    def has_room(self) -> bool:
        return True

    def start(self, job: Job, progress: Path) -> "Future[None]":
        work = (perform, job, progress, job.options.device)
        future: Future[None] = self._executor.submit(*work)
        return future

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        if self._own:
            self._client.close()


def _serve(parent: int) -> None:
    # Ctrl-C reaches every process. A run handles it, and an idle worker waits for the sweep.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)  # The sweep was killed, and its runs go back to their last checkpoints.

    threading.Thread(target=end_with_parent, daemon=True).start()


def _warm_up() -> None:
    import_module("cl_orl.algos")
    import_module("cl_orl.experiment.execution")

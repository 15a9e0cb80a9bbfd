"""Where a sweep's jobs run: in processes on this machine, or on a Dask cluster."""

import os
import signal
from concurrent.futures import Future
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from loky import ProcessPoolExecutor

from cl_orl.envs.rollouts import usable_cores
from cl_orl.errors import UsageError
from cl_orl.experiment.jobs import Channel, Job, perform

# These networks leave a GPU mostly idle, but each process takes a share of its memory.
_WORKERS_PER_GPU = 4
_IDLE_SECONDS = 120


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
        self._count, self._device, self._threads = count, device, threads

    def has_room(self) -> bool:
        return sum(not future.done() for future in self._running.values()) < len(self.devices())

    def devices(self) -> list[str]:
        """That of each worker."""
        import torch

        from cl_orl.engine.placement import choose_device

        count, chosen = self._count or max(1, usable_cores() // self._threads), [self._device]
        if choose_device(self._device).type == "cuda":
            if ":" not in self._device:
                chosen = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
            count = self._count or min(count, _WORKERS_PER_GPU * len(chosen))
        return [chosen[slot % len(chosen)] for slot in range(count)]

    def start(self, job: Job, progress: Path) -> "Future[None]":
        busy = {slot for slot, future in self._running.items() if not future.done()}
        slot = min(set(range(len(busy) + 1)) - busy)
        if slot not in self._pools:
            self._pools[slot] = self._new_pool()
        work = (perform, job, Channel(progress, os.getpid()), self.devices()[slot])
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
        # Ctrl-C reaches every process. A run handles it, and an idle worker waits for the sweep.
        quiet = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        return ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=self._environment, **quiet)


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
        work = (perform, job, Channel(progress, None), job.options.device)
        future: Future[None] = self._executor.submit(*work)
        return future

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        if self._own:
            self._client.close()


def _warm_up() -> None:
    import_module("cl_orl.algos")
    import_module("cl_orl.experiment.execution")

"""Where a sweep's jobs run: in processes on this machine, or on a Dask cluster."""

from concurrent.futures import Future
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from cl_orl.envs.rollouts import usable_cores
from cl_orl.errors import UsageError
from cl_orl.experiment.jobs import Job, perform, shares
from cl_orl.experiment.processes import Process

# These networks leave a GPU mostly idle. By default CUDA gives streams this many hardware queues.
_WORKERS_PER_GPU = 8


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def start(self, job: Job, progress: Path) -> "Future[None]": ...

    def close(self) -> None:
        """Call this once the jobs have been told to stop."""


class LocalWorkers:
    """Each has a process, so that its death costs no other its job, unless they share a GPU."""

    def __init__(self, count: int | None, device: str, threads: int) -> None:
        """The first starts importing PyTorch at once, while the caller does the same."""
        self._new_process = partial(Process, {"OMP_NUM_THREADS": str(threads)})
        self._spare = [self._new_process()]
        self._processes: dict[int | str, Process] = {}
        self._running: dict[int, Future[None]] = {}
        self._wanted = count, device, threads

    def has_room(self) -> bool:
        return sum(not future.done() for future in self._running.values()) < len(self._devices)

    @cached_property
    def _devices(self) -> list[str]:
        return worker_devices(*self._wanted)

    def start(self, job: Job, progress: Path) -> "Future[None]":
        busy = {slot for slot, future in self._running.items() if not future.done()}
        slot = min(set(range(len(busy) + 1)) - busy)
        device = self._devices[slot]
        in_thread = shares(job, device)
        key = device if in_thread else slot
        if key not in self._processes:
            self._processes[key] = self._spare.pop() if self._spare else self._new_process()
        work = partial(perform, job, progress, device)
        self._running[slot] = self._processes[key].start(work, in_thread=in_thread)
        return self._running[slot]

    def close(self) -> None:
        for process in (*self._spare, *self._processes.values()):
            process.close()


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

"""What a sweep asks of its workers, and the workers on this machine."""

from concurrent.futures import Future
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Protocol

from cl_orl.envs.rollouts import usable_cores
from cl_orl.sweeps.jobs import CudaError, Job, perform, shares
from cl_orl.sweeps.processes import WorkerProcess

# These networks leave a GPU mostly idle. By default CUDA gives streams this many hardware queues.
_WORKERS_PER_GPU = 8


class Workers(Protocol):
    """Where a sweep's jobs are made: local processes, or a cluster."""

    def has_room(self) -> bool: ...

    def start(self, job: Job, progress: Path) -> "Future[None]": ...

    def close(self) -> None:
        """Call this once the jobs have been told to stop."""


class _Started(NamedTuple):
    job: Job
    process: WorkerProcess
    future: "Future[None]"


class LocalWorkers:
    """Makes a sweep's jobs in processes on this machine.

    Each job has its own process, so that a crash ends no other job, unless they share a GPU.
    `count` is the number of jobs at once, or None to fill the machine, and `threads` is for each.
    """

    def __init__(self, count: int | None, device: str, threads: int) -> None:
        """The first process starts at once, to import PyTorch while the sweep is being planned."""
        self._new_process = partial(WorkerProcess, {"OMP_NUM_THREADS": str(threads)})
        self._spare = [self._new_process()]
        self._processes: dict[int | str, WorkerProcess] = {}
        self._running: dict[int, _Started] = {}
        self._spoiled: set[WorkerProcess] = set()
        self._kept_apart: set[Job] = set()
        self._wanted = count, device, threads

    def has_room(self) -> bool:
        self._clear_ended()
        return len(self._running) < len(self._devices)

    @cached_property
    def _devices(self) -> list[str]:
        return worker_devices(*self._wanted)

    def start(self, job: Job, progress: Path) -> "Future[None]":
        slot = min(set(range(len(self._running) + 1)) - self._running.keys())
        device = self._devices[slot]
        in_thread = shares(job, device) and job not in self._kept_apart
        key = device if in_thread else slot
        if key not in self._processes:
            self._processes[key] = self._spare.pop() if self._spare else self._new_process()
        process = self._processes[key]
        future = process.start(partial(perform, job, progress, device), in_thread=in_thread)
        self._running[slot] = _Started(job, process, future)
        return future

    def close(self) -> None:
        for process in (*self._spare, *self._spoiled, *self._processes.values()):
            process.close()

    def _clear_ended(self) -> None:
        """Free the slots of ended jobs. A process that had a CUDA error gets no more work."""
        for slot, (job, process, future) in list(self._running.items()):
            if future.done():
                del self._running[slot]
                if isinstance(future.exception(), CudaError):
                    self._spoiled.add(process)
                    self._kept_apart.add(job)  # If it is the cause, it fails no other run again.
        self._processes = {k: it for k, it in self._processes.items() if it not in self._spoiled}
        for process in self._spoiled - {started.process for started in self._running.values()}:
            self._spoiled.remove(process)
            process.close()


def worker_devices(count: int | None, device: str, threads: int) -> list[str]:
    """The device of each local worker. Without a `count`, they fill the cores or the GPUs."""

    from cl_orl.training.devices import choose_device, usable_gpus

    usual, chosen = max(1, usable_cores() // threads), [device]
    if choose_device(device).type == "cuda":
        if ":" not in device:
            chosen = list(map(str, usable_gpus()))
        usual = min(usual, _WORKERS_PER_GPU * len(chosen))
    return [chosen[slot % len(chosen)] for slot in range(count or usual)]

"""Running a sweep's jobs on a Dask cluster, whose workers and scheduler may go at any time."""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from cl_orl.errors import SweepError, UsageError
from cl_orl.sweeps.jobs import CudaError, Job, perform

log = logging.getLogger(__name__)

_SECONDS_PER_CHECK, _SECONDS_TO_CLOSE = 1.0, 3.0


class DaskWorkers:
    """Makes a sweep's jobs on a Dask cluster.

    Dask is given every job that is ready, so that an adaptive cluster can grow to fit.
    """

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
        self._checked_at = 0.0

    def has_room(self) -> bool:
        """Always true, since Dask queues the jobs. A dead scheduler is a `SweepError`."""
        is_due = time.monotonic() - self._checked_at >= _SECONDS_PER_CHECK
        if is_due or self._client.status != "running":
            self._check_scheduler()
            self._checked_at = time.monotonic()
        return bool(self._client.status == "running")  # Otherwise it is connecting again.

    def start(self, job: Job, progress: Path) -> "Future[None]":
        future: Future[None] = self._executor.submit(_perform, job, progress)
        return future

    def close(self) -> None:
        if self._client.status == "running":
            self._executor.shutdown(wait=False)
        if self._own:
            with suppress(*_no_answer()):
                self._client.close(timeout=_SECONDS_TO_CLOSE)

    def _check_scheduler(self) -> None:
        patience = import_module("dask").config.get("distributed.comm.timeouts.connect")
        if self._client.status in ("running", "connecting"):
            with suppress(*_no_answer()):
                if not self._client.nthreads(callback_timeout=patience):
                    log.warning("The Dask cluster has no workers now. Waiting for one.")
                return
        raise SweepError(
            "The Dask scheduler has stopped, or no longer answers. Start the cluster again and "
            "repeat the sweep, which keeps its finished runs and continues the others."
        )


def _no_answer() -> tuple[type[Exception], ...]:
    """What a client raises for a scheduler that is gone or frozen, or as it closes itself."""
    return OSError, RuntimeError, import_module("distributed").TimeoutError


# The rest runs in a worker.
_had_cuda_error = threading.Event()


def _perform(job: Job, progress: Path) -> None:
    """Make the job, or hand it back if this worker leaves. That does not count as an attempt."""
    distributed = import_module("distributed")
    worker = distributed.get_worker()

    def is_leaving() -> bool:
        return worker.status.name in ("closing_gracefully", "closing", "closed")

    if _had_cuda_error.is_set():
        # Only now, since a worker that left during the failed job would never report its error.
        worker.loop.add_callback(worker.close_gracefully, restart=True)
        time.sleep(_SECONDS_PER_CHECK)
        raise distributed.Reschedule
    try:
        perform(job, progress, job.options.device, is_leaving)
    except CudaError:
        _had_cuda_error.set()
        raise
    except InterruptedError:
        if is_leaving():
            raise distributed.Reschedule from None
        raise

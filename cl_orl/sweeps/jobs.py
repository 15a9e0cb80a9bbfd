"""One piece of a sweep's work, and what a worker process does with it."""

import logging
import re
import time
import traceback
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cl_orl.code.ownership import error_line
from cl_orl.config.options import Options
from cl_orl.errors import DamagedFileError, DivergedError, FolderBusyError, UsageError
from cl_orl.runs.folder import Identity, RunFolder
from cl_orl.runs.progress import Display
from cl_orl.sweeps.shipping import PluginFiles, with_files
from cl_orl.tasks.plan import Plan

if TYPE_CHECKING:
    from cl_orl.runs.prepared import PreparedRun
    from cl_orl.runs.run_code import RunCode

log = logging.getLogger(__name__)

GO_ON = "go_on"
"""The file, beside a sweep's progress files, whose removal stops its jobs."""
_SECONDS_PER_REPORT = 1.0
_CUDA_ERROR = re.compile(r"CUDA (driver )?error|cuDNN error|CUBLAS_STATUS|CUSOLVER_STATUS")


@dataclass(frozen=True, eq=False)
class Job:
    """A run, or a first task that several runs share."""

    label: str
    plan: Plan
    options: Options
    identity: Identity
    folder: RunFolder
    updates: int
    """Those that it makes itself."""
    code: "RunCode"
    files: PluginFiles
    shares_a_gpu: bool
    """Whether, on a GPU, it runs in a thread beside others."""
    first_task: "Job | None" = None
    is_first_task: bool = False

    @property
    def models(self) -> Hashable | None:
        """A key that is equal for jobs that may fit the same dynamics models. None without any."""
        counts = map(self.identity.get, ("select.model_members", "algo.dynamics.members"))
        return (self.identity["seed"], *self.identity["data_sha256"]) if any(counts) else None


class Failed(Exception):
    """A job went wrong in a way that another attempt would repeat."""


class Crashed(Exception):
    """The user's code raised an error, which this gives with its line."""


class CudaError(RuntimeError):
    """A job failed in CUDA, which may refuse all further work of the same process."""


def shares(job: Job, device: str) -> bool:
    """Whether the job runs in a thread beside others, in one process for its GPU."""
    return job.shares_a_gpu and device.startswith("cuda")


def updates_made(progress: Path) -> int:
    with suppress(OSError, ValueError):  # It may be half written.
        return int(progress.read_text())
    return 0


def perform(
    job: Job, progress: Path, device: str, is_leaving: Callable[[], bool] = lambda: False
) -> None:
    """Make the job, and write its update count to `progress`.

    It saves a checkpoint and stops when the sweep removes `GO_ON`, or when its worker `is_leaving`.
    """
    from cl_orl.training.interrupts import Stopped

    try:
        _perform(job, device, _Reporter(progress, is_leaving))
    except Stopped:
        raise InterruptedError("its worker was told to stop") from None
    except FolderBusyError:
        raise
    except Exception as error:
        # With its causes, since it may have been told as a plug-in's error or a damaged file.
        lines = "".join(traceback.format_exception(error)).splitlines()
        if found := [line for line in lines if line[:1] != " " and _CUDA_ERROR.search(line)]:
            raise CudaError(found[0].partition(": ")[2]) from None
        if isinstance(error, UsageError | DivergedError):
            raise Failed(str(error)) from None
        if where := error_line(error, job.code.packages):
            raise Crashed(f"{type(error).__name__}: {error},{where}") from error
        raise


def _perform(job: Job, device: str, reporter: "_Reporter") -> None:
    import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
    from cl_orl.runs.identified import identify
    from cl_orl.runs.prepared import PreparedRun
    from cl_orl.sweeps.first_tasks import discard_damaged
    from cl_orl.training.capture.thread_sharing import alone, sharing
    from cl_orl.training.devices import choose_device

    with ExitStack() as stack:
        place = choose_device(device)
        stack.enter_context(sharing(place) if shares(job, place.type) else alone())
        stack.enter_context(reporter.notices())
        started = time.monotonic()
        options = stack.enter_context(with_files(job.options, job.files))
        options = options.model_copy(update={"out": job.folder.path})
        run = identify(options, job.plan, lenient=True, planned_code=job.code)
        prepared = PreparedRun(run, place, options.threads)
        if run.identity != job.identity:
            raise UsageError("The worker has other data, or another version of cl-orl.")
        if job.is_first_task:
            discard_damaged(job.folder)
            prepared.learn_first_task(reporter, started)
        else:
            _complete(job, prepared, reporter, started)


def _complete(job: Job, prepared: "PreparedRun", reporter: "_Reporter", started: float) -> None:
    """Make a run. If its shared first task turns out to be damaged, the run trains its own."""
    shared = job.first_task.folder if job.first_task else None
    try:
        prepared.complete(reporter, started, shared)
    except DamagedFileError:
        if shared is None or job.folder.checkpoint.exists():
            raise
        log.warning("The shared first task in %s is damaged. This run trains its own.", shared.path)
        shared.first_task.unlink(missing_ok=True)
        prepared.complete(reporter, started)


class _Reporter(Display):
    def __init__(self, progress: Path, is_leaving: Callable[[], bool]) -> None:
        super().__init__(visible=False, once=True)
        self._progress, self._is_leaving, self._reported_at = progress, is_leaving, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        """Show only notices about speed. The sweep has already shown those about settings."""
        if record.name.startswith(("cl_orl.training.capture", "cl_orl.training.task", __name__)):
            super().emit(record)

    def advanced(self, task: int, updates: int, phase: str = "") -> None:
        if time.monotonic() - self._reported_at >= _SECONDS_PER_REPORT:
            self._reported_at = time.monotonic()
            with suppress(OSError):
                self._progress.write_text(str(updates))

    def wants_stop(self) -> bool:
        return self._is_leaving() or not self._progress.with_name(GO_ON).exists()

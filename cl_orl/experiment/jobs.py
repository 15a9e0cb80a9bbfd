"""One piece of a sweep's work, and what a worker process does with it."""

import logging
import time
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from cl_orl.errors import DivergedError, UsageError
from cl_orl.experiment.folder import Identity, RunFolder
from cl_orl.experiment.options import Options
from cl_orl.experiment.progress import Display
from cl_orl.experiment.shipping import with_files
from cl_orl.tasks.plan import Plan

_SECONDS_PER_REPORT = 1.0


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
    code_hashes: dict[str, str]
    files: dict[str, bytes]
    """The content of each plug-in file, by its path in `options`."""
    shares_a_gpu: bool
    """Whether, on a GPU, it runs in a thread beside others."""
    first_task: "Job | None" = None
    is_first_task: bool = False

    @property
    def models(self) -> Hashable | None:
        """What it has in common with the jobs whose dynamics models it may share, if it has any."""
        counts = map(self.identity.get, ("select.model_members", "algo.dynamics.members"))
        return (self.identity["seed"], *self.identity["data_sha256"]) if any(counts) else None


class Failed(Exception):
    """A job went wrong in a way that another attempt would repeat."""


def shares(job: Job, device: str) -> bool:
    """Whether the job takes turns with others in its process."""
    return job.shares_a_gpu and device.startswith("cuda")


def updates_made(progress: Path) -> int:
    with suppress(OSError, ValueError):  # It may be half written.
        return int(progress.read_text())
    return 0


def perform(job: Job, progress: Path, device: str) -> None:
    """The job writes its update count to `progress`, and stops if that file's folder goes."""
    import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
    from cl_orl.engine import turns
    from cl_orl.engine.interrupts import Stopped
    from cl_orl.engine.placement import choose_device
    from cl_orl.experiment.execution import Execution

    reporter = _Reporter(progress)
    with ExitStack() as stack:
        try:
            place = choose_device(device)
            stack.enter_context(turns.sharing(place) if shares(job, place.type) else turns.alone())
            stack.enter_context(reporter.notices())
            options, started = (
                stack.enter_context(with_files(job.options, job.files)),
                time.monotonic(),
            )
            options = options.model_copy(update={"device": device, "out": job.folder.path})
            execution = Execution(options, job.plan, lenient=True)
            execution.code_hashes = job.code_hashes  # A pickled class has lost its file.
            if execution.identity != job.identity:
                raise UsageError("The worker has other data, or another version of cl-orl.")
            if job.is_first_task:
                execution.learn_first_task(reporter, started)
            else:
                shared = job.first_task.folder if job.first_task else None
                execution.complete(reporter, started, shared)
        except (UsageError, DivergedError) as error:
            raise Failed(str(error)) from None
        except Stopped:
            raise InterruptedError("its worker was told to stop") from None


class _Reporter(Display):
    def __init__(self, progress: Path) -> None:
        super().__init__(visible=False, once=True)
        self._progress, self._reported_at = progress, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        """The sweep has shown the notices about settings, once. Those about speed come later."""
        if record.name in ("cl_orl.engine.capture", "cl_orl.engine.stage"):
            super().emit(record)

    def advanced(self, task: int, updates: int, phase: str = "") -> None:
        if time.monotonic() - self._reported_at >= _SECONDS_PER_REPORT:
            self._reported_at = time.monotonic()
            with suppress(OSError):
                self._progress.write_text(str(updates))

    def wants_stop(self) -> bool:
        return not self._progress.parent.exists()

"""Handing a sweep's jobs to workers, until each is finished or has failed for good."""

import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import chain, count, tee
from pathlib import Path

from cl_orl.errors import FolderBusyError
from cl_orl.files import writing
from cl_orl.runs.progress import Display
from cl_orl.sweeps.jobs import GO_ON, Crashed, Failed, Job, updates_made
from cl_orl.sweeps.plan import SweepPlan
from cl_orl.sweeps.workers import Workers
from cl_orl.training.interrupts import Stopped, deferred_signals

log = logging.getLogger(__name__)

_SECONDS_PER_LOOK, _LONGEST_PAUSE = 0.5, 10.0


class Scheduler:
    """Hands the jobs of a plan to the workers, each after the first task that it starts from.

    A job that crashes is started again up to `retries` times. `display` shows the progress.
    """

    def __init__(
        self, planned: SweepPlan, workers: Workers, display: Display, retries: int
    ) -> None:
        self._workers, self._display, self._retries = workers, display, retries
        # Others wait for the first tasks. Rehearsal is slow, and a slow job should not come last.
        slow_first = sorted(planned.runs, key=lambda job: job.identity["replay_batch"] is None)
        self._waiting = planned.first_tasks + slow_first
        self._unfinished = set(self._waiting)
        self._running: dict[Future[None], tuple[Job, Path]] = {}
        self._attempts: Counter[Job] = Counter()
        self._pauses: Counter[Job] = Counter()
        self._not_before: dict[Job, float] = {}
        self._total, self._done = sum(job.updates for job in self._waiting), 0
        self._runs, self._ended = len(planned.runs), 0
        self.failures: dict[str, str] = {}
        """Each failed run's label and the reason, by its folder."""

    def run(self, out: Path) -> None:
        bar = self._display.bar([], 0, self._total)
        with _progress_files(out) as files, deferred_signals() as signals, bar:
            while self._unfinished:
                while self._workers.has_room() and (job := self._next()):
                    path = next(files)
                    self._running[self._workers.start(job, path)] = job, path
                if not self._running:
                    time.sleep(_SECONDS_PER_LOOK)
                ended, _ = wait(self._running, _SECONDS_PER_LOOK, FIRST_COMPLETED)
                if signals:
                    raise Stopped(signals[0])
                for future in ended:
                    self._conclude(self._running.pop(future)[0], future)
                self._show()

    def _next(self) -> Job | None:
        """The job to start next. One that would wait for another's dynamics models comes last."""
        fitted = {job.models for job, _ in self._running.values()} - {None}
        now = time.monotonic()
        ready, again = tee(
            job
            for job in self._waiting
            if job.first_task not in self._unfinished and self._not_before.get(job, now) <= now
        )
        job = next(chain((job for job in ready if job.models not in fitted), again), None)
        if job is not None:
            self._waiting.remove(job)
        return job

    def _conclude(self, job: Job, future: "Future[None]") -> None:
        """Deal with an ended job. If a shared first task failed, its runs train their own."""
        if future.cancelled():  # Dask does this when it loses its scheduler, or is restarted.
            self._postpone(job)
            return
        if isinstance(error := future.exception(), FolderBusyError):
            log.warning("Waiting for another process, which is making %s", job.label)
            self._postpone(job)
            return
        self._attempts[job] += 1
        is_told = isinstance(error, Failed | Crashed)
        reason = str(error) if is_told else f"{type(error).__name__}: {error}"
        if error and not isinstance(error, Failed) and self._attempts[job] <= self._retries:
            log.warning("Trying again, after %s: %s", reason.splitlines()[0], job.label)
            self._waiting.insert(0, job)
            return
        self._unfinished.remove(job)
        self._done += job.updates
        if job.is_first_task:
            return
        self._ended += 1
        if error:
            self.failures[str(job.folder.path)] = failure = f"{job.label}: {reason}"
            log.warning("Failed (%d of %d): %s", self._ended, self._runs, failure)
        else:
            log.info("Finished (%d of %d): %s", self._ended, self._runs, job.label)

    def _postpone(self, job: Job) -> None:
        """Start the job again after a pause that grows. It has not used up an attempt."""
        self._pauses[job] += 1
        self._not_before[job] = time.monotonic() + min(self._pauses[job], _LONGEST_PAUSE)
        self._waiting.append(job)

    def _show(self) -> None:
        made = sum(
            max(0, updates_made(path) - (job.first_task.updates if job.first_task else 0))
            for job, path in self._running.values()
        )
        self._display.show(self._done + made, f"{self._ended} of {self._runs} runs")


@contextmanager
def _progress_files(out: Path) -> Iterator[Iterator[Path]]:
    """A path for each job's progress. When the block ends, the jobs that still run stop."""
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".sweep-", dir=out, ignore_cleanup_errors=True)
        # No job opens this file. The folder itself cannot go while one has a file in it open,
        # on Windows or NFS.
        Path(scratch.name, GO_ON).touch()
    with scratch:
        yield (Path(scratch.name, str(number)) for number in count())

"""Handing a sweep's jobs to workers, until each is finished or has failed for good."""

import logging
import tempfile
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import chain, count, tee
from pathlib import Path

from cl_orl.engine.interrupts import Stopped, deferred_signals
from cl_orl.experiment.agenda import Agenda
from cl_orl.experiment.jobs import Failed, Job, updates_made
from cl_orl.experiment.progress import Display
from cl_orl.experiment.workers import Workers
from cl_orl.files import writing

log = logging.getLogger(__name__)

_SECONDS_PER_LOOK = 0.5


class Schedule:
    def __init__(self, agenda: Agenda, workers: Workers, display: Display, retries: int) -> None:
        self._workers, self._display, self._retries = workers, display, retries
        # Others wait for the first tasks. Rehearsal is slow, and a slow job should not come last.
        slow_first = sorted(agenda.runs, key=lambda job: job.identity["replay_batch"] is None)
        self._waiting = agenda.first_tasks + slow_first
        self._unfinished = set(self._waiting)
        self._running: dict[Future[None], tuple[Job, Path]] = {}
        self._attempts: Counter[Job] = Counter()
        self._total, self._done = sum(job.updates for job in self._waiting), 0
        self._runs, self._ended = len(agenda.runs), 0
        self.failures: dict[str, str] = {}
        """Each failed run's label and the reason, by its folder."""

    def run(self, out: Path) -> None:
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(
                prefix=".sweep-", dir=out, ignore_cleanup_errors=True
            )
        files = (Path(scratch.name, str(number)) for number in count())
        with scratch, deferred_signals() as signals, self._display.bar([], 0, self._total):
            while self._unfinished:
                while self._workers.has_room() and (job := self._next()):
                    path = next(files)
                    self._running[self._workers.start(job, path)] = job, path
                ended, _ = wait(self._running, _SECONDS_PER_LOOK, FIRST_COMPLETED)
                if signals:
                    raise Stopped(signals[0])
                for future in ended:
                    self._conclude(self._running.pop(future)[0], future)
                self._show()

    def _next(self) -> Job | None:
        """A job would sit idle while another fits the same models, so any other goes first."""
        fitted = {job.models for job, _ in self._running.values()} - {None}
        ready, again = tee(job for job in self._waiting if job.first_task not in self._unfinished)
        job = next(chain((job for job in ready if job.models not in fitted), again), None)
        if job is not None:
            self._waiting.remove(job)
        return job

    def _conclude(self, job: Job, future: "Future[None]") -> None:
        """If a first task fails, its runs train it for themselves, and say what goes wrong."""
        self._attempts[job] += 1
        error = InterruptedError("it was cancelled") if future.cancelled() else future.exception()
        reason = str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"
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

    def _show(self) -> None:
        made = sum(
            max(0, updates_made(path) - (job.first_task.updates if job.first_task else 0))
            for job, path in self._running.values()
        )
        self._display.show(self._done + made, f"{self._ended} of {self._runs} runs")

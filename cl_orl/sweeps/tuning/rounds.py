"""Making the runs of one round of trials, as a sweep, and scoring each trial."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean

from cl_orl.errors import SweepError, UsageError
from cl_orl.reporting.result import DIVERGED
from cl_orl.reporting.runs import read_run
from cl_orl.runs.folder import RunFolder
from cl_orl.runs.progress import Display
from cl_orl.sweeps.plan import Planner, SweepPlan
from cl_orl.sweeps.scheduler import Scheduler
from cl_orl.sweeps.tuning.methods import Method
from cl_orl.sweeps.tuning.trials import Trial, Values
from cl_orl.sweeps.workers import Workers


class TrialRunner:
    """Makes trials in the folder `out`, on these tuning seeds. Finished runs are not repeated."""

    def __init__(self, out: Path, seeds: Sequence[int], retries: int, display: Display) -> None:
        self._out, self._seeds, self._retries, self._display = out, seeds, retries, display
        self._planner = Planner(out)

    def updates_of_a_trial(self, method: Method) -> int:
        """Count them by preparing the method on each sequence, which shows its mistakes too."""
        updates = 0
        for plan, options in method.runs({}, self._seeds):
            prepared = self._planner.prepared(plan, options)
            tasks = prepared.run.sequence
            if any(task.env is None and task.is_held_out is None for task in tasks):
                raise UsageError(
                    f"Some tasks of {plan.name} have no score, so trials cannot be compared. Give "
                    "them simulators, or score on their data with --set held_out=0.1."
                )
            updates += self._planner.updates_per_task(prepared) * len(tasks)
        return updates

    def run(self, proposed: Sequence[tuple[Method, Values]], workers: Workers) -> list[Trial]:
        """The trials with these values. A run that fails without diverging is a `SweepError`."""
        runs = [method.runs(values, self._seeds) for method, values in proposed]
        planned = self._planner.plan([run for own in runs for run in own])
        scheduler = Scheduler(_without_diverged(planned), workers, self._display, self._retries)
        scheduler.run(self._out)
        for path, failure in scheduler.failures.items():
            if not _has_diverged(RunFolder(Path(path))):
                raise SweepError(
                    f"Tuning has stopped, since a run failed: {failure.rstrip('.')}. Mend that, "
                    "and repeat the command to continue."
                )
        folders = iter(planned.folders)
        return [
            _trial(values, list(islice(folders, len(own))))
            for (_, values), own in zip(proposed, runs, strict=True)
        ]


def _trial(values: Values, folders: list[RunFolder]) -> Trial:
    names = [folder.path.name for folder in folders]
    if any(map(_has_diverged, folders)):
        return Trial(values, None, names)
    scores = [read_run(folder.result).measures["performance"] for folder in folders]
    return Trial(values, fmean(scores), names)


def _without_diverged(planned: SweepPlan) -> SweepPlan:
    """The plan without the runs that have diverged before, and would only do so again."""
    runs = [job for job in planned.runs if not _has_diverged(job.folder)]
    needed = {job.first_task for job in runs}
    return replace(planned, runs=runs, first_tasks=[x for x in planned.first_tasks if x in needed])


def _has_diverged(folder: RunFolder) -> bool:
    return (folder.path / DIVERGED).exists()

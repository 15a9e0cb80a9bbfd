"""`cl_orl.sweep`, which the command line calls too."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field
from typing_extensions import Self

from cl_orl.config.options import Device, flag
from cl_orl.config.values import UserValues
from cl_orl.errors import SweepError, UsageError
from cl_orl.runs.folder import RUNS
from cl_orl.runs.progress import Display
from cl_orl.sweeps.cluster import DaskWorkers
from cl_orl.sweeps.grid import Grid, cells, read_grids, split_grid
from cl_orl.sweeps.workers import LocalWorkers, Workers
from cl_orl.validation import checked

if TYPE_CHECKING:
    import pandas as pd

    from cl_orl.sweeps.plan import SweepPlan

log = logging.getLogger(__name__)


class WorkOptions(UserValues):
    """Where and how many runs are made. These options change no run's identity."""

    device: Device
    threads: int = Field(ge=1, le=1024)
    out: Path
    workers: int | None = Field(ge=1, le=1024)
    scheduler: Any
    retries: int = Field(ge=0, le=100)
    dry_run: bool
    progress: bool

    @classmethod
    def check(cls, options: Mapping[str, Any]) -> Self:
        """This class's share of a command's options, or a `UsageError` that names a bad one."""
        how = checked(cls.model_validate, {key: options[key] for key in cls.model_fields}, flag)
        if how.scheduler is not None and how.workers is not None:
            raise UsageError(
                "--workers counts local processes. With --scheduler, size the cluster."
            )
        return how

    def start_workers(self) -> Workers:
        if self.scheduler is not None:
            return DaskWorkers(self.scheduler)
        return LocalWorkers(self.workers, self.device, self.threads)


class SweepOptions(WorkOptions):
    """The options of `sweep` that are not those of its grid."""

    reference: bool


@dataclass(frozen=True)
class SweepOutcome:
    """A sweep's plan, and the reason for each run that failed, by its folder."""

    planned: "SweepPlan"
    failures: dict[str, str]

    def listing(self) -> list[dict[str, Any]]:
        """The work as it stood when the sweep began."""
        planned = self.planned
        return [
            {
                "status": status or ("to resume" if job.folder.checkpoint.exists() else "to do"),
                "work": job.label,
                "updates": job.updates,
                "folder": str(job.folder.path),
            }
            for status, jobs in (
                ("finished", planned.finished),
                ("", planned.first_tasks + planned.runs),
            )
            for job in jobs
        ]


def sweep(
    dataset: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    algo: Any = None,
    replay: Any = None,
    select: Any = None,
    memory: Any = None,
    memory_total: Any = None,
    seeds: Any = None,
    tasks: Any = None,
    orders: int | None = None,
    source: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    steps: Any = None,
    online: Any = None,
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    grids: Any = None,
    device: str = "auto",
    threads: int = 1,
    out: str | os.PathLike[str] = RUNS,
    workers: int | None = None,
    scheduler: Any = None,
    retries: int = 2,
    reference: bool = True,
    dry_run: bool = False,
    progress: bool = True,
) -> "pd.DataFrame":
    """Make every run of a grid that is not finished yet, and return the report on all of them.

    The options are those of `cl-orl sweep`, with lists for several values; None leaves one to
    `file` or to its default. `grids` is as in a sweep file, and `scheduler` may also be a Dask
    client or cluster. The frame's `attrs["failed"]` has the reason for each failed run, by its
    folder. With `dry_run` it lists the work.
    """
    options = dict(locals()) | {"device": str(device)}
    outcome = carry_out(options)

    import pandas as pd

    from cl_orl.reporting.api import report

    if dry_run:
        return pd.DataFrame(outcome.listing())
    frame = report(*finished_folders(outcome))
    frame.attrs["failed"] = outcome.failures
    return frame


def carry_out(options: Mapping[str, Any]) -> SweepOutcome:
    """Plan a sweep and, unless it is a dry run, make it. `options` has `sweep`'s arguments."""
    how = SweepOptions.check(options)
    work = [cell for grid in grids_of(options) for cell in cells(grid, how.device, how.threads)]
    out, display = how.out.expanduser().absolute(), Display(visible=how.progress, once=True)
    with display.notices(), ExitStack() as stack:
        workers = None if how.dry_run else stack.enter_context(closing(how.start_workers()))

        import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
        from cl_orl.sweeps.plan import plan_sweep
        from cl_orl.sweeps.scheduler import Scheduler

        planned = plan_sweep(work, out, reference=how.reference)
        log.info(
            "Runs: %d finished, %d to do, in %s", len(planned.finished), len(planned.runs), out
        )
        if workers is None:
            return SweepOutcome(planned, {})
        scheduler = Scheduler(planned, workers, display, how.retries)
        scheduler.run(out)
        return SweepOutcome(planned, scheduler.failures)


def grids_of(options: Mapping[str, Any]) -> list[Grid]:
    """The grids that the arguments of `sweep` or `tune` describe, with those of any file."""
    asked = {name: options[name] for name in Grid.model_fields}
    if options["grids"] is None:
        grids = read_grids(Path(options["file"]).expanduser()) if options["file"] else [Grid()]
        return [grid.overridden(asked) for grid in grids]
    if options["file"]:
        raise UsageError("A sweep file has its own `grids`. Give either `file` or `grids`.")
    return split_grid(Grid().overridden(asked), options["grids"])


def finished_folders(outcome: SweepOutcome) -> list[Path]:
    """The folders to report on. A failed run's is among them, so that the report names it."""
    jobs = outcome.planned.finished + outcome.planned.runs
    if len(outcome.failures) == len(jobs):
        raise SweepError(f"Every run failed. The first was {next(iter(outcome.failures.values()))}")
    return [job.folder.path for job in jobs if job.folder.path.exists()]

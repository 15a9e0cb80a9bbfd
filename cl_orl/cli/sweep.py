"""`cl-orl sweep`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli import grid_options as grid
from cl_orl.cli.options import DataDir, Source, option, resumable


def sweep(
    file: grid.File = None,
    dataset: grid.Datasets = None,
    algo: grid.Algos = None,
    replay: grid.Replays = None,
    select: grid.Selects = None,
    memory: grid.Memories = None,
    memory_total: grid.MemoryTotals = None,
    seeds: Annotated[
        list[str] | None,
        option("N,N,...", "Such as 0-4 or 0,1,7. [default: 0]", "--seeds", "--seed"),
    ] = None,
    tasks: grid.TaskLists = None,
    orders: grid.Orders = None,
    source: Source = None,
    data_dir: DataDir = None,
    steps: grid.StepCounts = None,
    online: grid.OnlineCounts = None,
    preset: grid.Preset = None,
    assignments: grid.Assignments = None,
    device: grid.Device = "auto",
    threads: grid.Threads = 1,
    out: Annotated[Path, option("DIR", "The folder for the runs' folders.")] = Path("results/runs"),
    workers: grid.Workers = None,
    scheduler: grid.Scheduler = None,
    retries: grid.Retries = 2,
    reference: Annotated[
        bool, typer.Option(help="Add the independent runs that forward transfer needs.")
    ] = True,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the work, and stop.")] = False,
) -> None:
    """Make every run of a grid, and print the report on them.

    The same command skips the finished runs, and continues those that were stopped.
    Repeating an option that takes a list adds to that list, and each --tasks is an order.
    """
    options = grid.arguments(locals())

    from cl_orl.reporting.api import Report
    from cl_orl.sweeps.api import carry_out, finished_folders

    with resumable():
        outcome = carry_out(options)
    if dry_run:
        for row in outcome.listing():
            print("{status:9}  {updates:>11,} updates  {work}".format(**row))
        return
    print(Report(*finished_folders(outcome)).render(), end="")
    for failure in outcome.failures.values():
        print(f"Failed: {failure}", file=sys.stderr)
    if outcome.failures:
        raise typer.Exit(1)

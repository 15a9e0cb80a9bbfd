"""`cl-orl sweep`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli.options import DataDir, Source, option, resumable, setting_lists
from cl_orl.config.spelling import Repeated


def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A JSON file of options, which those given here override.")
    ] = None,
    dataset: Annotated[list[str] | None, option("A,B,...", "Names, ids or sequence files.")] = None,
    algo: Annotated[list[str] | None, option("A,B,...", "Learners. [default: td3_plus_bc]")] = None,
    replay: Annotated[list[str] | None, option("A,B,...", "Strategies. [default: none]")] = None,
    select: Annotated[
        list[str] | None, option("A,B,...", "Selectors. [default: the strategy's]")
    ] = None,
    memory: Annotated[
        list[str] | None, option("N,N,...", "Rows kept per task. [default: 1000]")
    ] = None,
    memory_total: Annotated[
        list[str] | None, option("N,N,...", "Rows kept of all tasks, in place of --memory.")
    ] = None,
    seeds: Annotated[
        list[str] | None,
        option("N,N,...", "Such as 0-4 or 0,1,7. [default: 0]", "--seeds", "--seed"),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        option("I,J,...", "Which tasks, in which order, such as 0-2,7. Repeat it for more orders."),
    ] = None,
    orders: Annotated[
        int | None, option("N", "Task orders: the given one, then shuffled ones. [default: 1]")
    ] = None,
    source: Source = None,
    data_dir: DataDir = None,
    steps: Annotated[
        list[str] | None, option("N,N,...", "Updates per task. [default: the preset's]")
    ] = None,
    preset: Annotated[str | None, option("NAME", "quick or paper. [default: quick]")] = None,
    assignments: Annotated[
        list[str] | None,
        option("KEY=A,B,...", "Any other setting, for the runs that have it. Repeatable.", "--set"),
    ] = None,
    device: Annotated[str, option("NAME", "auto, cpu, cuda (every GPU) or cuda:N.")] = "auto",
    threads: Annotated[int, option("N", "CPU threads for each run.")] = 1,
    out: Annotated[Path, option("DIR", "The folder for the runs' folders.")] = Path("results/runs"),
    workers: Annotated[int | None, option("N", "Runs at once. [default: fill the cores]")] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None,
    retries: Annotated[int, option("N", "Further attempts for a run that crashes.")] = 2,
    reference: Annotated[
        bool, typer.Option(help="Add the independent runs that forward transfer needs.")
    ] = True,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the work, and stop.")] = False,
) -> None:
    """Make every run of a grid, and print the report on them.

    The same command skips the finished runs, and continues those that were stopped.
    Repeating an option that takes a list adds to that list, and each --tasks is an order.
    """
    options = dict(locals(), set=setting_lists(assignments), progress=True)
    options |= {name: Repeated(texts) for name, texts in options.items() if isinstance(texts, list)}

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

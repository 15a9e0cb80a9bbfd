"""`cl-orl sweep`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli.options import DataDir, Source, Steps, Tasks, assignment, option, resumable
from cl_orl.errors import UsageError


def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A JSON file of these options. Those given here go first.")
    ] = None,
    dataset: Annotated[str | None, option("A,B,...", "Names, ids or sequence files.")] = None,
    algo: Annotated[str | None, option("A,B,...", "Learners. [default: td3_plus_bc]")] = None,
    replay: Annotated[str | None, option("A,B,...", "Strategies. [default: none]")] = None,
    select: Annotated[str | None, option("A,B,...", "Selectors. [default: the strategy's]")] = None,
    memory: Annotated[str | None, option("N,N,...", "Rows kept per task. [default: 1000]")] = None,
    seeds: Annotated[str | None, option("N,N,...", "[default: 0]", "--seeds", "--seed")] = None,
    tasks: Tasks = None,
    source: Source = None,
    data_dir: DataDir = None,
    steps: Steps = None,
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
    """
    options = dict(locals(), set=_settings(assignments or []), progress=True)

    from cl_orl.experiment.sweep import carry_out, finished_folders
    from cl_orl.reporting.api import Report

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


def _settings(texts: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for key, value in map(assignment, texts):
        if key in settings:
            raise UsageError(f"--set {key} is given twice. List its values once, with commas.")
        settings[key] = value
    return settings

"""`cl-orl tune`"""

from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli import grid_options as grid
from cl_orl.cli.options import DataDir, Source, option, resumable
from cl_orl.errors import UsageError


def tune(
    file: grid.File = None,
    dataset: grid.Datasets = None,
    algo: grid.Algos = None,
    replay: grid.Replays = None,
    trials: Annotated[int, option("N", "Trials for each method, its defaults among them.")] = 20,
    space: Annotated[
        list[str] | None,
        option(
            "[NAME:]KEY=RANGE",
            "Search this range: LOW..HIGH, log:LOW..HIGH, within:FACTOR, A,B,... or default. "
            "NAME limits it to one learner or strategy. Repeatable.",
        ),
    ] = None,
    search: Annotated[
        str, option("NAME", "Whose settings to search: strategy, learner, both or auto.")
    ] = "auto",
    sampler: Annotated[str, option("NAME", "tpe, sobol or random.")] = "tpe",
    tuning_seeds: Annotated[int, option("N", "How many seeds each trial is run with.")] = 2,
    seeds: Annotated[
        list[str] | None,
        option("N,N,...", "The seeds of the final runs. No trial uses them. [default: 0-4]"),
    ] = None,
    select: grid.Selects = None,
    memory: grid.Memories = None,
    memory_total: grid.MemoryTotals = None,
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
    out: Annotated[Path, option("DIR", "For best.json and the trials.")] = Path("results/tuning"),
    workers: grid.Workers = None,
    scheduler: grid.Scheduler = None,
    retries: grid.Retries = 2,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the search spaces, and stop.")
    ] = False,
) -> None:
    """Search each method's settings with the same number of trials.

    It writes best.json, a sweep file with which `cl-orl sweep` makes the final runs.
    The same command continues a search that was stopped.
    """
    options = grid.arguments(locals())
    options["space"] = _ranges(space or [])

    from cl_orl.sweeps.tuning import api

    with resumable():
        tuning = api.tune(**options)
    print(tuning)
    if tuning.failed:
        raise typer.Exit(1)


def _ranges(texts: list[str]) -> dict[str, str]:
    """The range of every `--space`, by its key."""
    ranges: dict[str, str] = {}
    for text in texts:
        key, _, written = map(str.strip, text.partition("="))
        if not written:
            raise UsageError(f"--space takes KEY=RANGE, such as replay_alpha=0..1, not {text!r}.")
        if key in ranges:
            raise UsageError(f"--space {key} is given twice. Keep the range that you mean.")
        ranges[key] = written
    return ranges

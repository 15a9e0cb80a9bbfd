"""The options that `cl-orl sweep` and `cl-orl tune` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from cl_orl.cli.options import option, setting_lists
from cl_orl.config.spelling import Repeated

_Texts = list[str] | None

File = Annotated[
    Path | None, typer.Argument(help="A JSON file of options, which those given here override.")
]
Datasets = Annotated[_Texts, option("A,B,...", "Names, ids or sequence files.")]
Algos = Annotated[_Texts, option("A,B,...", "Learners. [default: td3_plus_bc]")]
Replays = Annotated[_Texts, option("A,B,...", "Strategies. [default: none]")]
Selects = Annotated[_Texts, option("A,B,...", "Selectors. [default: the strategy's]")]
Memories = Annotated[_Texts, option("N,N,...", "Rows kept per task. [default: 1000]")]
MemoryTotals = Annotated[_Texts, option("N,N,...", "Rows kept of all tasks, in place of --memory.")]
TaskLists = Annotated[
    _Texts,
    option("I,J,...", "Which tasks, in which order, such as 0-2,7. Repeat it for more orders."),
]
Orders = Annotated[
    int | None, option("N", "Task orders: the given one, then shuffled ones. [default: 1]")
]
StepCounts = Annotated[_Texts, option("N,N,...", "Updates per task. [default: the preset's]")]
OnlineCounts = Annotated[
    _Texts,
    option("N,N,...", "Steps of interaction after each task's offline updates. [default: 0]"),
]
Preset = Annotated[str | None, option("NAME", "quick or paper. [default: quick]")]
Assignments = Annotated[
    _Texts,
    option("KEY=A,B,...", "Any other setting, for the runs that have it. Repeatable.", "--set"),
]
Device = Annotated[str, option("NAME", "auto, cpu, cuda (every GPU) or cuda:N.")]
Threads = Annotated[int, option("N", "CPU threads for each run.")]
Workers = Annotated[int | None, option("N", "Runs at once. [default: fill the cores]")]
Scheduler = Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")]
Retries = Annotated[int, option("N", "Further attempts for a run that crashes.")]


def arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments, as the Python function of the same name takes them."""
    options = {
        k: Repeated(value) if isinstance(value, list) else value for k, value in given.items()
    }
    del options["assignments"]
    return options | {"set": setting_lists(given["assignments"]), "grids": None, "progress": True}

"""`cl-orl run`"""

from pathlib import Path
from typing import Annotated

from cl_orl.cli.options import (
    DataDir,
    Online,
    Source,
    Steps,
    Tasks,
    option,
    resumable,
    settings,
    show_run,
)


def run(
    dataset: Annotated[
        str, option("NAME|FILE", "A name, a D4RL or Minari id, or a sequence file.")
    ],
    algo: Annotated[
        str, option("NAME", "The learner: a name, d3rlpy:Name or file.py:Class.")
    ] = "td3_plus_bc",
    replay: Annotated[
        str, option("NAME", "The strategy: a name, file.py:Class, or a stack such as orl+ewc.")
    ] = "none",
    select: Annotated[
        str | None,
        option("NAME", "How memory is chosen: a name, or file.py:Class. [default: the strategy's]"),
    ] = None,
    memory: Annotated[int | None, option("N", "Transitions kept per task. [default: 1000]")] = None,
    memory_total: Annotated[
        int | None, option("N", "Transitions kept of all tasks together, in place of --memory.")
    ] = None,
    tasks: Tasks = None,
    source: Source = None,
    data_dir: DataDir = None,
    steps: Steps = None,
    online: Online = 0,
    preset: Annotated[
        str, option("NAME", "quick (minutes on two cores) or paper (the published budgets).")
    ] = "quick",
    seed: Annotated[int, option("N", "Seeds weights, batches and evaluation, never data.")] = 0,
    device: Annotated[str, option("NAME", "auto, cpu, cuda or cuda:N.")] = "auto",
    threads: Annotated[
        int | None, option("N", "CPU threads. [default: the cores, up to 4]")
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "The run's folder. [default: one under results/runs]")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Any other setting, such as algo.alpha=1.0. Repeatable.", "--set"),
    ] = None,
) -> None:
    """Learn a sequence of tasks, and print its forgetting table.

    The same command continues a run that was stopped, and reprints one that has finished.
    """
    options = dict(locals())
    options["set"] = settings(options.pop("assignments"))

    from cl_orl.runs import api

    with resumable():
        show_run(api.run(**options))

"""`cl-orl run`"""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cl_orl.errors import UsageError


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def run(
    dataset: Annotated[str, _option("NAME|FILE", "A sequence's name, or a sequence file.")],
    algo: Annotated[str, _option("NAME", "The learner.")] = "td3_plus_bc",
    replay: Annotated[str, _option("NAME", "The strategy: a name, or file.py:Class.")] = "none",
    select: Annotated[
        str | None,
        _option(
            "NAME", "How memory is chosen: a name, or file.py:Class. [default: the strategy's]"
        ),
    ] = None,
    memory: Annotated[
        int | None, _option("N", "Transitions kept per task. [default: 1000]")
    ] = None,
    tasks: Annotated[
        str | None, _option("I,J,...", "Which of the family's tasks, in which order.")
    ] = None,
    steps: Annotated[int | None, _option("N", "Updates per task. [default: the preset's]")] = None,
    preset: Annotated[
        str, _option("NAME", "quick (minutes on two cores) or paper (the published budgets).")
    ] = "quick",
    seed: Annotated[int, _option("N", "Seeds weights, batches and evaluation, never data.")] = 0,
    device: Annotated[str, _option("NAME", "auto, cpu, cuda or cuda:N.")] = "auto",
    threads: Annotated[
        int | None, _option("N", "CPU threads. [default: the cores, up to 4]")
    ] = None,
    out: Annotated[
        Path | None, _option("DIR", "The run's folder. [default: one under results/runs]")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        _option("KEY=VALUE", "Any other setting, such as algo.alpha=1.0. Repeatable.", "--set"),
    ] = None,
) -> None:
    """Learn a sequence of tasks, and print its forgetting table.

    The same command continues a run that was stopped, and reprints one that has finished.
    """
    from cl_orl.experiment import api

    try:
        finished = api.run(
            dataset,
            algo=algo,
            replay=replay,
            select=select,
            memory=memory,
            tasks=tasks,
            steps=steps,
            preset=preset,
            seed=seed,
            device=device,
            threads=threads,
            out=out,
            set=dict(map(_assignment, assignments or [])),
        )
    except KeyboardInterrupt as stop:
        print("Stopped. Run the same command to continue.", file=sys.stderr)
        raise typer.Exit(128 + getattr(stop, "number", signal.SIGINT)) from None
    print(finished)
    print(f"Result: {finished.folder / 'result.json'}", file=sys.stderr)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as algo.alpha=1.0, not {text!r}.")
    return key.strip(), value.strip()

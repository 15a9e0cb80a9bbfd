"""`cl-orl export`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli.options import option
from cl_orl.errors import UsageError

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")]
After = Annotated[
    str | None,
    option("I|none", "The stage: after task I, or before training. [default: the last task]"),
]
Algo = Annotated[str | None, option("FILE.py:CLASS", "The run's learner, if it is your own.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def export(
    folder: Folder,
    task: Annotated[int, option("I", "The task's place in the sequence, from 0.")],
    to: Annotated[Path, option("FILE", "A stock d3rlpy .d3, or a PyTorch program, .pt2.")],
    after: After = None,
    algo: Algo = None,
    force: Force = False,
) -> None:
    """Write a task's policy to a file that opens without cl-orl.

    It takes raw observations, and gives actions within the task's bounds.
    """
    from cl_orl.experiment.finished import load_run
    from cl_orl.experiment.progress import Display

    with Display(visible=True).notices():
        run = load_run(folder, algo)
        run.export(to, task, stage(after), force=force)
    print(f"The policy of {run.tasks[task]}: {to}", file=sys.stderr)


def stage(after: str | None) -> int | None:
    """`--after`, as `Run` takes it."""
    try:
        return -1 if after is None else None if after.lower() == "none" else int(after)
    except ValueError:
        raise UsageError(f"--after takes a task's number or none, not {after!r}.") from None

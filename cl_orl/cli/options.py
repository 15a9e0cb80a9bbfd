"""What several commands share."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from cl_orl.config.spelling import Repeated, whole_number
from cl_orl.errors import UsageError


def option(metavar: str, text: str, *names: str) -> Any:
    """An option with a value. One whose metavar is `N` is an integer, and also takes `1e4`."""
    parser = _integer if metavar == "N" else None
    return typer.Option(*names, metavar=metavar, help=text, parser=parser)


def _integer(text: str) -> int:
    try:
        return int(whole_number(text))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a whole number, such as 100 or 1e4.") from None


Tasks = Annotated[
    str | None, option("I,J,...", "Which of the family's tasks, in which order, such as 0-2,7.")
]
DataDir = Annotated[
    Path | None, option("DIR", "A folder with MACAW, D4RL, Minari, OCW or L2M files.")
]
Source = Annotated[
    str | None, option("NAME", "generated or official data, or none for --online from nothing.")
]
Steps = Annotated[int | None, option("N", "Updates per task. [default: the preset's]")]
Online = Annotated[int, option("N", "Steps of interaction after the offline updates of each task.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")]
After = Annotated[
    str | None,
    option("I|none", "The stage: after task I, or before training. [default: the last task]"),
]
Algo = Annotated[str | None, option("FILE.py:CLASS", "The run's learner, if it is your own.")]
Replay = Annotated[
    str | None, option("FILE.py:CLASS", "The run's strategy, if its policies have your classes.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def stage(after: str | None) -> int | None:
    """`--after`, as `Run` takes it."""
    try:
        return -1 if after is None else None if after.lower() == "none" else int(after)
    except ValueError:
        raise UsageError(f"--after takes a task's number or none, not {after!r}.") from None


def setting_lists(assignments: list[str] | None) -> dict[str, Repeated]:
    """The values of every `--set`, by key."""
    found: dict[str, Repeated] = {}
    for text in assignments or []:
        key, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, such as algo.alpha=1.0, not {text!r}.")
        found[key] = Repeated((*found.get(key, ()), value))
    return found


def settings(assignments: list[str] | None) -> dict[str, str]:
    """The value of every `--set`, by key, for a command that takes one for each."""
    found = setting_lists(assignments)
    for key, values in found.items():
        if len(values) > 1:
            raise UsageError(
                f"--set {key} is given {len(values)} times. Keep the value that you mean, or "
                "compare them with `cl-orl sweep`."
            )
    return {key: value for key, (value,) in found.items()}


@contextmanager
def resumable() -> Iterator[None]:
    """End the command as a signal would, with word of how to go on."""
    try:
        yield
    except KeyboardInterrupt as stop:
        print("Stopped. Run the same command to continue.", file=sys.stderr)
        raise typer.Exit(128 + getattr(stop, "number", signal.SIGINT)) from None


def show_run(finished: Any) -> None:
    print(finished)
    print(f"Result: {finished.folder / 'result.json'}", file=sys.stderr)

"""What every benchmark may need, without PyTorch: starting, timing a command, and ending."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

JsonFile = Annotated[Path | None, typer.Option("--json")]
_TUNING = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS"}


def launch(main: Callable[..., None]) -> None:
    """Run a benchmark as users have their libraries: without the variables that tune those.

    The libraries read them as they load, so the process starts again if any is set.
    """
    if _TUNING & os.environ.keys():
        plain = {name: value for name, value in os.environ.items() if name not in _TUNING}
        os.execve(sys.executable, sys.orig_argv, plain)
    typer.run(main)


def command_seconds(*arguments: object) -> float:
    """How long a new Python process takes with these arguments."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - began


def conclude(figures: Any, json_file: Path | None, missed: Sequence[str]) -> None:
    """Keep the figures if asked to, and exit with status 1 if a target was missed."""
    if json_file:
        json_file.write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")

"""What every benchmark may need, without PyTorch: starting, timing, judging and ending."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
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


def command_seconds(*arguments: object, tree: Path | None = None) -> float:
    """How long a new Python process takes with these arguments, and with that tree's cl-orl."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | ({"PYTHONPATH": str(tree)} if tree else {})
    began = time.perf_counter()
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tree, env=environment)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{ended.stderr}")
    return time.perf_counter() - began


def judged(
    label: str, row: Mapping[str, Any], least: float | None = None, most: float | None = None
) -> dict[str, Any]:
    """Print a row's `ratio`, with any `range`, and add its target and whether it is `missed`."""
    ratio = row["ratio"]
    fails = (least is not None and ratio < least) or (most is not None and ratio > most)
    spread = " ({:.2f}-{:.2f})".format(*row["range"]) if "range" in row else ""
    aim = f", at least {least}" * (least is not None) + f", at most {most}" * (most is not None)
    print(f"{label}: {ratio:.2f}{spread}{aim}{', missed' * fails}", flush=True)
    return {**row, "least": least, "most": most, "missed": fails}


def missed(rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The names of the `judged` rows that miss their targets."""
    return [name for name, row in rows.items() if row["missed"]]


def conclude(
    figures: Any, json_file: Path | None, misses: Sequence[str], *, merge: bool = False
) -> None:
    """Keep the figures if asked to, and exit with status 1 if a target was missed.

    With `merge`, the file keeps its earlier entries under the names that were not measured now.
    """
    if json_file:
        if merge and json_file.exists():
            figures = json.loads(json_file.read_bytes()) | figures
        json_file.write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")
    if misses:
        sys.exit(f"Missed: {'; '.join(misses)}")

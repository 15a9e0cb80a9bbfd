"""How fast data loads beside h5py's raw read, and how long generating it takes.

    python benchmarks/data.py loading [--json FILE]
    python benchmarks/data.py generating [--json FILE]

The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import typer
from outcome import JsonFile, conclude

from cl_orl import load_dataset
from cl_orl.data.transitions import COLUMNS
from cl_orl.tasks.sequence_file import built_in_sequences

MOST_TIME, MOST_MEMORY, MOST_GENERATING_SECONDS = 3.0, 2.0, 60.0
MOST_GROWTH = 15.0  # for ten times the rows, which no longer fit any cache
LAYOUTS = ("d4rl v2", "d4rl v0", "macaw")

app = typer.Typer(add_completion=False, rich_markup_mode=None, help=__doc__)


def write(path: Path, layout: str, rows: int) -> None:
    """A cheetah-sized file of 1,000-step episodes. Only MACAW compresses its arrays."""
    stream = np.random.default_rng(0)
    states = stream.standard_normal((rows // 1000, 1001, 17), np.float32)
    columns = {
        "observations": states[:, :-1],
        "next_observations": states[:, 1:],
        "actions": stream.random((rows // 1000, 1000, 6), np.float32),
        "rewards": stream.random((rows // 1000, 1000), np.float32),
        "terminals": np.zeros((rows // 1000, 1000), bool),
        "timeouts": np.tile(np.arange(1000) == 999, (rows // 1000, 1)),
    }
    if layout == "d4rl v0":
        del columns["next_observations"]
    if layout == "macaw":
        names = {"observations": "obs", "next_observations": "next_obs"}
        columns["terminal_discounts"] = np.where(columns.pop("timeouts"), 0.99, 0.5).astype("f4")
        columns = {names.get(key, key): column[:, ::-1] for key, column in columns.items()}
    with h5py.File(path, "w") as file:
        for key, column in columns.items():
            packing = "lzf" if layout == "macaw" else None
            file.create_dataset(
                key, data=column.reshape(rows, *column.shape[2:]), compression=packing
            )


def raw_read(path: Path) -> dict[str, Any]:
    with h5py.File(path) as file:
        return {key: file[key][()] for key in file}


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@app.command()
def loading(json_file: JsonFile = None) -> None:
    """Time against reading the same file's arrays, and peak memory against the result's."""
    results = []
    for layout in LAYOUTS:
        for rows, rounds in ((1_000_000, 9), (10_000_000, 3)):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, "data.hdf5"), layout, rows)
                reads = (partial(load_dataset, path), partial(raw_read, path))
                pairs = [tuple(map(seconds, reads)) for _ in range(rounds)]
                tracemalloc.start()
                data = load_dataset(path)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            result = {
                "layout": layout,
                "rows": rows,
                "seconds": round(statistics.median(ours for ours, _ in pairs), 3),
                "times_raw_read": round(statistics.median(ours / raw for ours, raw in pairs), 2),
                "times_arrays": round(peak / sum(getattr(data, c).nbytes for c in COLUMNS), 2),
            }
            print(result, flush=True)
            results.append(result)
    missed = [
        str(usual["layout"])
        for usual, large in zip(results[::2], results[1::2], strict=True)
        if usual["times_raw_read"] > MOST_TIME
        or large["seconds"] > MOST_GROWTH * usual["seconds"]
        or max(usual["times_arrays"], large["times_arrays"]) > MOST_MEMORY
    ]
    conclude(results, json_file, missed)


@app.command()
def generating(json_file: JsonFile = None) -> None:
    """Generate each built-in sequence through the command line, into an empty cache.

    Meta-World's are timed by continual_world.py.
    """
    results = []
    for name in (name for name in built_in_sequences() if not name.startswith(("cw", "mw"))):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "cl_orl", "data", "generate", name]
            options = {"env": os.environ | {"CL_ORL_CACHE": cache}, "capture_output": True}
            took = seconds(partial(subprocess.run, command, check=True, **options))
        results.append({"dataset": name, "seconds": round(took, 1)})
        print(results[-1], flush=True)
    slow = [row["dataset"] for row in results if row["seconds"] > MOST_GENERATING_SECONDS]
    conclude(results, json_file, slow)


if __name__ == "__main__":
    app()

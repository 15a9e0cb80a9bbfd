"""How fast a CSV or Parquet file loads, beside pandas' own read of the same file.

    python benchmarks/table_loading.py [--rows 1000000] [--only NAMES] [--json FILE]

The exit status is 1 if a file takes over twice pandas' time. Each kind of file is also loaded once
with ten times the rows, to show how time and memory grow. Times are CPU seconds of all threads.
"""

import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from outcome import JsonFile, conclude, judged, launch, missed

from cl_orl import load_dataset

MOST_TIME, ROUNDS = 2.0, 3
EPISODE, PART = 1000, 100_000
SIZES = {"obs": 17, "action": 6}
KINDS: dict[str, dict[str, str]] = {
    "plain.csv": {},
    "semicolons.csv": {"sep": ";", "decimal": ","},
    "lists.csv": {},
    "plain.parquet": {},
    "lists.parquet": {},
}
"""Each file's name, and the options with which pandas writes and reads it."""


def log(rows: int, *, lists: bool) -> pd.DataFrame:
    """A cheetah-sized log with a site column. A vector is a list, or a column for each entry."""
    stream = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(rows) // EPISODE, "step": np.arange(rows) % EPISODE})
    frame["site"] = np.where(frame["episode"] % 2, "north", "south")
    for name, size in SIZES.items():
        values = stream.standard_normal((rows, size)).round(5)
        columns = (
            {name: values.tolist()} if lists else {f"{name}_{i}": x for i, x in enumerate(values.T)}
        )
        frame = frame.assign(**columns)
    return frame.assign(reward=stream.random(rows).round(5), terminated=False)


def write(path: Path, rows: int) -> None:
    """Repeat one part of a log, since pandas takes minutes to write ten million rows of text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    part, repeats = log(min(rows, PART), lists=path.stem == "lists"), max(1, rows // PART)
    if path.suffix == ".parquet":
        pq.write_table(pa.concat_tables([pa.Table.from_pandas(part)] * repeats), path)
        return
    header, _, body = part.to_csv(index=False, **KINDS[path.name]).partition("\n")
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines([header, "\n", *[body] * repeats])


def pandas_read(path: Path) -> pd.DataFrame:
    """The file's numbers. Without converters, pandas would leave a CSV file's lists as text."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    converters = dict.fromkeys(SIZES, lambda cell: np.array(json.loads(cell)))
    return pd.read_csv(
        path, **KINDS[path.name], converters=converters if path.stem == "lists" else None
    )


def cost(read: Callable[[Path], Any], path: Path, small: Path) -> tuple[float, float]:
    """CPU seconds and added peak MB of one read, after a small one has made the imports."""
    read(small)
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    read(path)
    seconds = time.process_time() - began
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call this in a fresh process, so that the peak memory there is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def measure(name: str, rows: int, rounds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        path, small = Path(folder, name), Path(other, name)
        apart(write, path, rows)
        write(small, EPISODE)
        reads = (load_dataset, pandas_read)
        costs = np.array(
            [[apart(cost, read, path, small) for read in reads] for _ in range(rounds)]
        )
    (seconds, megabytes), (pandas_seconds, pandas_megabytes) = np.median(costs, axis=0).tolist()
    return {
        "ratio": round(float(np.median(costs[:, 0, 0] / costs[:, 1, 0])), 2),
        "seconds": round(seconds, 2),
        "pandas_seconds": round(pandas_seconds, 2),
        "peak_mb": round(megabytes),
        "pandas_peak_mb": round(pandas_megabytes),
    }


def main(rows: int = 1_000_000, only: str = ",".join(KINDS), json_file: JsonFile = None) -> None:
    found = {}
    for name in only.split(","):
        for count, rounds, most in ((rows, ROUNDS, MOST_TIME), (10 * rows, 1, None)):
            label, figures = f"{name}, {count:,} rows", measure(name, count, rounds)
            found[label] = judged(f"{label}, {figures}", figures, most=most)
    conclude(found, json_file, missed(found), merge=True)


if __name__ == "__main__":
    launch(main)

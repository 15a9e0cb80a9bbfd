"""How long `cl-orl report` takes, from a new process to its last line.

    python benchmarks/report.py [--runs 1000,10000] [--formats table,html] [--points 4]

The made-up results have five tasks, and are 10 sequences x 5 seeds x as many methods as it takes.
The exit status is 1 if a report over 1,000 runs misses its target.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.reporting import synthetic

TARGET_RUNS, TARGET_SECONDS = 1000, 3.0
SEQUENCES, SEEDS, TASKS, REPEATS = 10, 5, 5, 3


def write_runs(folder: Path, count: int, points: int) -> None:
    stream = np.random.default_rng(0)
    grid = itertools.product(range(count), range(SEQUENCES), range(SEEDS))
    for index, (method, sequence, seed) in enumerate(itertools.islice(grid, count)):
        content = synthetic.result(
            synthetic.noisy_scores(TASKS, stream.uniform(0.5, 1), stream),
            replay=("none", "independent", "orl")[min(method, 2)],
            seed=seed,
            dataset=f"sequence{sequence}",
            config={"memory": 100 * method} if method >= 2 else {},
            points=points,
        )
        run = synthetic.write(folder / f"run{index}", content)
        (run / "policies").mkdir()


def seconds(*arguments: str | Path) -> tuple[float, float]:
    """On the clock, and on the processor."""
    before, started = os.times(), time.perf_counter()
    command = [sys.executable, "-m", "cl_orl", "report", *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    used = after.children_user + after.children_system
    return time.perf_counter() - started, used - before.children_user - before.children_system


def main(
    runs: str = "1000,10000", formats: str = "table,markdown,csv,latex,json,html", points: int = 4
) -> None:
    missed = False
    print(f"| Runs | Format | Seconds, best of {REPEATS} | CPU seconds |\n|---|---|---|---|")
    for count in map(int, runs.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            write_runs(Path(folder), count, points)
            for name in formats.split(","):
                clock, cpu = min(seconds(folder, "--format", name) for _ in range(REPEATS))
                missed |= count <= TARGET_RUNS and clock > TARGET_SECONDS
                print(f"| {count:,} | {name} | {clock:.2f} | {cpu:.2f} |", flush=True)
    if missed:
        sys.exit(f"A report took more than {TARGET_SECONDS:.0f} s.")


if __name__ == "__main__":
    typer.run(main)

"""Whether a run's memory grows with its updates, or with its tasks by more than it keeps of them.

    python benchmarks/memory.py [--device cuda] [--json FILE]

On a CPU it reads the resident size, which needs glibc. The exit status is 1 if a target is missed.
"""

import ctypes
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import typer
from outcome import JsonFile, conclude

import cl_orl
from cl_orl.runs.progress import Display

MOST_GROWTH = 1.02
"""Beyond what is accounted for. Pages that are partly free still count."""
TASK = {"task": "cheetah_vel:20", "generate": "medium", "transitions": 50_000}
SMALL_MODEL = {"algo.dynamics.max_epochs": 1, "algo.rollout_batch_size": 2000}
CASES = {
    "td3_plus_bc, 2,000 to 20,000 updates": ("td3_plus_bc", 1, 20_000, {}),
    "combo, 20 to 200 rollouts": ("combo", 1, 2000, SMALL_MODEL | {"algo.rollout_interval": 10}),
    "td3_plus_bc, 5 to 50 tasks": ("td3_plus_bc", 50, 100, {}),
}


def megabytes(device: str) -> float:
    if device != "cpu":
        return torch.cuda.memory_allocated(device) / 1e6
    ctypes.CDLL(None).malloc_trim(0)  # Pages that are free, but that glibc keeps, do not count.
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(
    device: str, algo: str, tasks: int, steps: int, own: dict[str, Any]
) -> dict[str, float]:
    """The largest size in the first tenth of a whole run with `orl`, and in the rest."""
    sizes: list[float] = []
    Display.advanced = lambda *progress: sizes.append(megabytes(device))
    with tempfile.TemporaryDirectory() as folder:
        settings = own | {"eval_episodes": 1, "eval_points": 1}
        options = {"algo": algo, "replay": "orl", "steps": steps, "threads": 1, "progress": False}
        run = cl_orl.run(
            {"tasks": [TASK] * tasks}, **options, set=settings, device=device, out=folder
        )
    # Every head exists from the start, and so is in both figures.
    kept, tenth = run.cost["memory_bytes"] / 1e6, len(sizes) // 10 + 2
    return {"early_mb": max(sizes[:tenth]), "late_mb": max(sizes[tenth:]), "kept_mb": kept}


def main(device: str = "cpu", json_file: JsonFile = None) -> None:
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
        jobs = {name: pool.submit(measure, device, *case) for name, case in CASES.items()}
    found, missed = {name: job.result() for name, job in jobs.items()}, []
    for name, row in found.items():
        print(
            name
            + ": {early_mb:.0f} MB, then {late_mb:.0f} MB, of which {kept_mb:.0f} kept".format(
                **row
            )
        )
        missed += [name] * (row["late_mb"] - row["kept_mb"] > MOST_GROWTH * row["early_mb"])
    conclude(found, json_file, missed)


if __name__ == "__main__":
    typer.run(main)

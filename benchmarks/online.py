"""What interaction teaches, with the default settings.

    python benchmarks/online.py [--cases pendulum,td3_plus_bc,qvpo] [--seed 0] [--json FILE]

`qvpo` learns Pendulum from nothing, and two learners go on from `cheetah_dir_random`. Runs go to
results/runs/, so this resumes. The exit status is 1 if a target is missed.
"""

from statistics import fmean
from typing import Any

import typer
from outcome import JsonFile, conclude

import cl_orl

LEAST_RETURN, LEAST_GAIN = -250, 15


def from_nothing(**options: Any) -> dict[str, Any]:
    run = cl_orl.run("Pendulum-v1", algo="qvpo", online=20_000, **options)
    earned = run.returns[-1][0]
    return {"return": earned, "missed": earned is None or earned < LEAST_RETURN}


def after_data(algo: str, **options: Any) -> dict[str, Any]:
    """Each task's score as its offline updates end, and as its interaction ends."""
    run = cl_orl.run("cheetah_dir_random", algo=algo, replay="bc", online=30_000, **options)
    steps, tasks = run.config["steps"], range(len(run.tasks))
    scores = {point["updates"]: point["scores"] for point in run.curves}
    offline = [scores[task * (steps + 30_000) + steps][task] for task in tasks]
    online = [run.scores[task + 1][task] for task in tasks]
    gain = fmean(online) - fmean(offline)
    figures = {"offline": offline, "online": online, "final": run.scores[-1], "gain": gain}
    return figures | {"missed": gain < LEAST_GAIN}


def main(
    cases: str = "pendulum,td3_plus_bc,qvpo", seed: int = 0, json_file: JsonFile = None
) -> None:
    options: dict[str, Any] = {"seed": seed, "threads": 1, "progress": False}
    figures = {}
    for case in cases.split(","):
        own = from_nothing(**options) if case == "pendulum" else after_data(case, **options)
        figures[f"{case}, seed {seed}"] = own
        print(case, own, flush=True)
    conclude(figures, json_file, [name for name, x in figures.items() if x["missed"]], merge=True)


if __name__ == "__main__":
    typer.run(main)

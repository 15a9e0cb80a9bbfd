"""How well action fit and FQE rank strategies, where a simulator can give the true order.

    python benchmarks/proxies.py [--json FILE]

Each run learns two tasks with a tenth of the episodes held out. Its last policy for the first task
is then judged in all three ways. Runs go to results/runs/, so their training resumes. The exit
status is 1 if FQE ranks better than action fit, which is the default.
"""

from statistics import fmean
from typing import Any

import typer
from outcome import JsonFile, conclude
from scipy.stats import spearmanr

import cl_orl

CASES = [
    ("cheetah_dir_medium", None, "td3_plus_bc"),
    ("ant_dir_medium", [4, 26], "bc"),
    ("walker_dir_expert", None, "bc"),
]
STRATEGIES = ["none", "l2", "lwf", "orl", "bc"]
PROXIES = ["action_fit", "fqe"]


def judged(dataset: str, tasks: list[int] | None, algo: str, replay: str) -> dict[str, Any]:
    options: dict[str, Any] = {"tasks": tasks, "threads": 1, "progress": False}
    run = cl_orl.run(dataset, algo=algo, replay=replay, set={"held_out": 0.1}, **options)
    return {
        "return": run.evaluate(0).tasks[0].mean_return,
        "action_fit": run.scores[-1][0],
        "fqe": run.estimate(0).tasks[0].estimated_value,
    }


def main(json_file: JsonFile = None) -> None:
    figures: dict[str, Any] = {}
    for dataset, tasks, algo in CASES:
        rows = {replay: judged(dataset, tasks, algo, replay) for replay in STRATEGIES}
        columns = {name: [row[name] for row in rows.values()] for name in ("return", *PROXIES)}
        ranks = {name: spearmanr(columns["return"], columns[name]).statistic for name in PROXIES}
        print(dataset, *(f"{name} {rank:.2f}" for name, rank in ranks.items()), flush=True)
        figures[dataset] = {"algo": algo, "strategies": rows, "spearman": ranks}
    fit, fqe = (fmean(case["spearman"][name] for case in figures.values()) for name in PROXIES)
    conclude(figures, json_file, ["FQE ranks better than the default"] * (fqe > fit))


if __name__ == "__main__":
    typer.run(main)

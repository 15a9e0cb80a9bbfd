"""What each learner scores at the `quick` preset, on generated data.

    python benchmarks/learners.py [--only medium/iql] [--seeds 0,1,2] [--threads N] [--keep]

`--only` takes the runs whose names start with it, and checks no target. Runs go to
results/runs/, so this resumes, and `--keep` copies each result.json into results/reference/.
The exit status is 1 if a target is missed.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import typer

import cl_orl
from cl_orl.data import own_files
from cl_orl.data.generation import roll_out
from cl_orl.envs.behaviour import behaviours
from cl_orl.envs.families import FamilyTask

REFERENCE = Path(__file__).resolve().parent.parent / "results" / "reference"
MIXED_FILE = Path("results", "runs", "cheetah_dir_0_random_expert.hdf5").absolute()
MIXED = {
    "name": "cheetah_random_expert",
    "tasks": [{"task": "cheetah_dir:0", "data": str(MIXED_FILE)}],
}
GUIDED = ["diffusion_ql", "diffusion_dice", "qvpo", "gmpo", "fql"]
CHECKED = ["iql", "cql", "combo", "diffusion_bc", *GUIDED]
MEDIUM = {"dataset": "cheetah_dir_medium", "replay": "orl"}
RANDOM = {"dataset": "cheetah_dir_random", "replay": "independent"}
CASES: dict[str, dict[str, Any]] = {
    **{f"medium/{algo}": MEDIUM | {"algo": algo} for algo in CHECKED},
    "medium/rebrac-orl": MEDIUM | {"algo": "d3rlpy:ReBRAC"},
    "medium/rebrac-none": MEDIUM | {"algo": "d3rlpy:ReBRAC", "replay": "none"},
    "random/td3_plus_bc": RANDOM,
    "random/mopo": RANDOM | {"algo": "mopo"},
    "random/real_rows_only": RANDOM | {"algo": "mopo", "set": {"algo.real_ratio": 1}},
    "maze/iql": {"dataset": "ant_umaze_expert", "replay": "orl", "algo": "iql"},
    **{f"mixed/{algo}": {"dataset": MIXED, "algo": algo} for algo in ["diffusion_bc", *GUIDED]},
}
Runs = dict[str, list[cl_orl.Run]]


def write_mixed_data() -> None:
    """50,000 rows of the forward cheetah: half from random actions, half from the expert."""
    task = FamilyTask("cheetah_dir", 0)
    mix = behaviours(task, "random") + behaviours(task, "expert")
    MIXED_FILE.parent.mkdir(parents=True, exist_ok=True)
    own_files.write(MIXED_FILE, roll_out(task.env, mix, 50_000, "random and expert"))


def misses(runs: Runs) -> Iterator[str]:
    def mean(name: str, metric: str = "performance") -> float:
        return fmean(run.metrics[metric] for run in runs[name])

    for algo in CHECKED:
        for run in runs[f"medium/{algo}"]:
            data = [dataset["mean_return"] for dataset in run.provenance["datasets"]]
            if any(final < 0.9 * own for final, own in zip(run.returns[-1], data, strict=True)):
                yield f"{algo} ends below 90% of the data's return, on seed {run.config['seed']}"
            if run.cost["total_seconds"] > 15 * 60:
                yield f"{algo} takes more than 15 minutes"
    for errors in (run.dynamics for run in runs["medium/combo"]):
        pairs = zip(errors.holdout_error[-1], errors.no_change_error, strict=True)
        if any(error > baseline / 10 for error, baseline in pairs):
            yield "a model's error is above a tenth of that of predicting no change"
    if mean("medium/rebrac-orl", "forgetting") >= mean("medium/rebrac-none", "forgetting"):
        yield "ReBRAC forgets no less with orl"
    for rival in ("random/td3_plus_bc", "random/real_rows_only"):
        if mean("random/mopo") <= mean(rival):
            yield f"mopo does not beat {rival}"
    if any(max(run.returns[-1]) < 0.4 for run in runs["maze/iql"]):
        yield "iql reaches no goal in 40% of its episodes"
    for algo in GUIDED:
        if mean(f"mixed/{algo}") <= mean("mixed/diffusion_bc"):
            yield f"{algo} does not beat diffusion_bc on mixed data"


def cell(runs: list[cl_orl.Run], value: Callable[[cl_orl.Run], Any], digits: int) -> str:
    values = [value(run) for run in runs]
    return "" if None in values else ", ".join(f"{number:.{digits}f}" for number in values)


def main(only: str = "", seeds: str = "0", threads: int | None = None, keep: bool = False) -> None:
    if not MIXED_FILE.exists():
        write_mixed_data()
    runs: Runs = {}
    for name in (name for name in CASES if name.startswith(only)):
        for seed in map(int, seeds.split(",")):
            run = cl_orl.run(**CASES[name], seed=seed, threads=threads)
            runs.setdefault(name, []).append(run)
            if keep:
                suffix = "-real_rows_only" if "set" in CASES[name] else ""
                label = f"{run.config['algo']}{suffix}-{run.config['replay']}".replace(":", "_")
                folder = REFERENCE / run.config["dataset"]
                folder.mkdir(parents=True, exist_ok=True)
                for facts in run.provenance["datasets"]:
                    facts["path"] = facts["path"] and Path(facts["path"]).name
                run.write(folder / f"{label}-seed{seed}.json")
    print("| Run | Performance | Forgetting | Final returns, task by task | Seconds |")
    print("|---|---|---|---|---|")
    for name, own in runs.items():
        digits = 2 if name.startswith("maze") else 0
        tasks = range(len(own[0].tasks))
        cells = [
            cell(own, lambda run: run.metrics["performance"], 1),
            cell(own, lambda run: run.metrics["forgetting"], 1),
            " / ".join(cell(own, lambda run, j=j: run.returns[-1][j], digits) for j in tasks),
            cell(own, lambda run: run.cost["total_seconds"], 0),
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    if not only and (missed := list(misses(runs))):
        sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    typer.run(main)

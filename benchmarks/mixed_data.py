"""Whether each guided generative learner beats cloning, on half random and half expert data.

    python benchmarks/mixed_data.py [--seed 0] [--keep]

Runs go to results/runs/, so this resumes, and `--keep` copies each result.json into
results/reference/. The exit status is 1 if a target is missed.
"""

from pathlib import Path

import typer
from outcome import conclude
from reference import REFERENCE

import cl_orl
from cl_orl.data import own_files
from cl_orl.data.generation import roll_out
from cl_orl.envs.behaviour import behaviours
from cl_orl.envs.families import FamilyTask

NAME = "cheetah_random_expert"
FILE = Path("results", "runs", "cheetah_dir_0_random_expert.hdf5").absolute()
SEQUENCE = {"name": NAME, "tasks": [{"task": "cheetah_dir:0", "data": str(FILE)}]}
GUIDED = ["diffusion_ql", "diffusion_dice", "qvpo", "gmpo", "fql"]


def write_data() -> None:
    """50,000 rows of the forward cheetah: half from random actions, half from the expert."""
    task = FamilyTask("cheetah_dir", 0)
    mix = behaviours(task, "random") + behaviours(task, "expert")
    FILE.parent.mkdir(parents=True, exist_ok=True)
    own_files.write(FILE, roll_out(task.env, mix, 50_000, "random and expert"))


def main(seed: int = 0, keep: bool = False) -> None:
    if not FILE.exists():
        write_data()
    returns = {}
    for algo in ["diffusion_bc", *GUIDED]:
        run = cl_orl.run(SEQUENCE, algo=algo, seed=seed, threads=1)
        returns[algo] = run.returns[-1][0]
        print(f"{algo}: {returns[algo]:.0f}")
        if keep:
            run.provenance["datasets"][0]["path"] = FILE.name
            run.write(REFERENCE / "benchmarks" / NAME / f"{algo}-none-seed{seed}.json")
    conclude(None, None, [algo for algo in GUIDED if returns[algo] <= returns["diffusion_bc"]])


if __name__ == "__main__":
    typer.run(main)

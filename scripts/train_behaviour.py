"""Train the policies that generate data, and measure their returns.

    python scripts/train_behaviour.py train hopper:0    # one task's own policy
    python scripts/train_behaviour.py train hopper:2 --seed 1
    python scripts/train_behaviour.py train ant_dir     # one policy for a whole family
    python scripts/train_behaviour.py train antmaze     # the ant that the planner steers
    python scripts/train_behaviour.py choose hopper:0   # pick checkpoints, into tasks/
    python scripts/train_behaviour.py measure hopper

New weights change the generated data, and so every result on it.
"""

import json
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

import ppo
import torch
import typer
from training_envs import BouncingHopper, Steering, side_by_side

from cl_orl.envs.behaviour import GaussianBehaviour, behaviours, mean_return
from cl_orl.envs.families import FamilyTask, family_file
from cl_orl.files import FAMILY_FOLDER

RECIPES = {
    "cheetah_dir": ppo.Recipe(4_000_000),
    "cheetah_vel": ppo.Recipe(3_000_000, gamma=0.99),
    "cheetah_gravity": ppo.Recipe(3_000_000, width=96),
    "ant_dir": ppo.Recipe(4_000_000, width=96, gamma=0.98, log_noise=-1.2),
    "walker_dir": ppo.Recipe(3_000_000, width=96),
    "hopper": ppo.Recipe(2_500_000, learning_rate=5e-4, gamma=0.995),
    "hopper:2": ppo.Recipe(2_500_000, learning_rate=5e-4),
    "halfcheetah": ppo.Recipe(2_500_000),
    "walker2d": ppo.Recipe(4_000_000, learning_rate=7e-4, gamma=0.995),
    "antmaze": ppo.Recipe(2_000_000, width=96, gamma=0.97),
}
CHECKPOINTS = FAMILY_FOLDER.parent / "results" / "runs" / "behaviour"
# Not the seed of the references or of the data, which a choice by return would flatter.
CHOICE_SEED = 101

app = typer.Typer(add_completion=False, rich_markup_mode=None, help=__doc__)


def tasks_of(name: str, only: list[int] | None = None) -> list[FamilyTask]:
    if ":" in name:
        return [FamilyTask.parse(name)]
    return [FamilyTask(name, number) for number in only or range(len(family_file(name, "tasks")))]


def write_rows(family: str, name: str, rows: list[dict[str, Any]]) -> None:
    text = "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n]\n"
    (FAMILY_FOLDER / family / f"{name}.json").write_text(text, encoding="utf-8")


@app.command()
def train(name: str, seed: int = 0) -> None:
    """Run PPO, and keep the policy after every update."""
    torch.set_num_threads(1)
    family, tasks = name.partition(":")[0], tasks_of(name)
    slots = [tasks[slot * len(tasks) // ppo.EPISODES].env for slot in range(ppo.EPISODES)]
    env = Steering() if family == "antmaze" else side_by_side(slots)
    if name == "hopper:1":
        env.alive_bonus = 0.3  # At the full bonus it learns to stand still.
    if name == "hopper:2":
        env = BouncingHopper()
    folder = CHECKPOINTS / name.replace(":", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    recipe = RECIPES.get(name) or RECIPES[family]
    for update, (behaviour, earned) in enumerate(ppo.train(env, recipe, seed)):
        if isinstance(env, BouncingHopper):
            env.bounce = max(0.0, 1 - update / 300)
        behaviour.save(folder / f"{update:04}.safetensors")
        if update % 25 == 0:
            print(f"update {update}: recent episodes return {earned:.0f}", flush=True)


@app.command()
def choose(name: str, episodes: int = 40, only: list[int] | None = None) -> None:
    """The expert is the last checkpoint; medium, one that earns half the expert's score.

    `medium_replay` takes five checkpoints, evenly spaced from the first to medium.
    """
    family = name.partition(":")[0]
    files = sorted((CHECKPOINTS / name.replace(":", "-")).glob("*.safetensors"))
    rows = family_file(family, "behaviours")

    def ship(update: int) -> str:
        label = f"{family}/{name.replace(':', '-')}-update{update}"
        shutil.copyfile(files[update], FAMILY_FOLDER / f"{label}.safetensors")
        return label

    for task in tasks_of(name, only):
        rows[task.number] = {"expert": [ship(len(files) - 1)]}
        if family != "antmaze":
            medium = halfway(task, files, episodes)
            rows[task.number]["medium"] = [ship(medium)]
            if task.env.horizon == 1000:
                rows[task.number]["medium_replay"] = [ship(medium * i // 4) for i in range(5)]
    write_rows(family, "behaviours", rows)
    if family == "antmaze":
        write_rows("ant_umaze", "behaviours", rows)
    used = {label for row in rows for labels in row.values() for label in labels}
    for path in (FAMILY_FOLDER / family).glob("*.safetensors"):
        if f"{family}/{path.stem}" not in used:
            path.unlink()


def halfway(task: FamilyTask, files: list[Path], episodes: int) -> int:
    """Bisect the checkpoints for the one nearest to a score of 50."""

    @cache
    def earned(update: int) -> float:
        make = partial(GaussianBehaviour.load(files[update]).policy, task.env)
        return mean_return(task, make, episodes, CHOICE_SEED)

    low, high = 0, len(files) - 1
    unskilled = (behaviours(task, quality)[0] for quality in ("idle", "random"))
    zero = max(mean_return(task, each, episodes, CHOICE_SEED) for each in unskilled)
    goal, tolerance = (zero + earned(high)) / 2, 0.02 * (earned(high) - zero)
    while high - low > 1 and abs(earned(middle := (low + high) // 2) - goal) > tolerance:
        low, high = (middle, high) if earned(middle) < goal else (low, middle)
    return min((low, high), key=lambda u: abs(earned(u) - goal)) if high - low == 1 else middle


@app.command()
def measure(family: str, episodes: int = 100, only: list[int] | None = None) -> None:
    """Measure the mean return of each task's idle, random, medium and expert behaviour."""
    rows = family_file(family, "returns")
    for task in tasks_of(family, only):
        row = rows[task.number] = {"episodes": episodes}
        for quality in ("idle", "random", "medium", "expert"):
            row[quality] = round(mean_return(task, behaviours(task, quality)[0], episodes), 2)
        print(task, row, flush=True)
    write_rows(family, "returns", rows)


if __name__ == "__main__":
    app()

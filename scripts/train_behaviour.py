"""Train a task's expert and medium policies, or measure a family's reference returns.

    python scripts/train_behaviour.py train cheetah_dir:0
    python scripts/train_behaviour.py measure cheetah_dir

Both write into tasks/. New weights change the generated data, and so every result on it.
"""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import ppo
import torch
import typer

from cl_orl.envs.behaviour import behaviour_policy
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import Policy, episode_returns, start_streams
from cl_orl.files import FAMILY_FOLDER

# Apart from each other and from the generated data, so that choosing a checkpoint by its
# return does not flatter the reference.
CHOICE_SEED, REFERENCE_SEED = 101, 102

app = typer.Typer(add_completion=False, help=__doc__)


def mean_return(
    task: FamilyTask, make: Callable[[np.random.Generator], Policy], episodes: int, seed: int
) -> float:
    starts = start_streams([seed, task.number], range(episodes))
    return float(episode_returns(task.env, make(np.random.default_rng(seed)), starts).mean())


@app.command()
def train(name: str, steps: int = 4_000_000, seed: int = 0) -> None:
    """The expert is PPO's last policy; medium, the checkpoint nearest to half its score."""
    torch.set_num_threads(1)
    task = FamilyTask.parse(name)
    checkpoints = []
    for update, behaviour in enumerate(ppo.train(task.env, steps, seed)):
        if update % 10 == 0:
            earned = mean_return(task, partial(behaviour.policy, task.env), 32, CHOICE_SEED)
            checkpoints.append((earned, behaviour))
            print(f"update {update}: return {earned:.0f}", flush=True)
    expert = mean_return(task, partial(behaviour.policy, task.env), 100, CHOICE_SEED)
    random = mean_return(task, partial(behaviour_policy, task, "random"), 100, CHOICE_SEED)
    _, medium = min(checkpoints, key=lambda pair: abs(pair[0] - (random + expert) / 2))
    behaviour.save(task.behaviour_file("expert"))
    medium.save(task.behaviour_file("medium"))


@app.command()
def measure(family: str, episodes: int = 1000) -> None:
    """Measure the mean return of each task's random, medium and expert behaviour."""
    folder = FAMILY_FOLDER / family
    count = len(json.loads((folder / "tasks.json").read_bytes()))
    returns = []
    for task in (FamilyTask(family, number) for number in range(count)):
        row = {}
        for quality in ("random", "medium", "expert"):
            make = partial(behaviour_policy, task, quality)
            row[quality] = round(mean_return(task, make, episodes, REFERENCE_SEED), 1)
        print(task, row)
        returns.append(row)
    (folder / "returns.json").write_text(json.dumps(returns, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    app()

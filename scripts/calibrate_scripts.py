"""Find the noise at which each of Meta-World's scripts succeeds about half of the time.

    python scripts/calibrate_scripts.py [--only 10 --only 11]

It writes tasks/metaworld/behaviours.json. New values change the `medium` data, and so every result
on it.
"""

import numpy as np
import typer
from joblib import Parallel, delayed
from train_behaviour import CHOICE_SEED, tasks_of, write_rows

from cl_orl.envs.families import FamilyTask, family_file
from cl_orl.envs.rollouts import episode_measures, start_streams
from cl_orl.envs.scripts import EXPERT_NOISE, Script

MOST_NOISE = 20.0


def medium_noise(task: FamilyTask, episodes: int) -> float:
    """After each success the noise rises, and after each failure it falls, by ever less.

    That is the method of Robbins and Monro, on the noise's logarithm.
    """
    noise = 1.0
    for number in range(episodes):
        policy = Script(task.name, noise)(np.random.default_rng([CHOICE_SEED, number]))
        starts = start_streams([CHOICE_SEED], range(number, number + 1))
        success = episode_measures(task.env, policy, starts)["success"][0]
        noise *= np.exp(3 * (success - 0.5) / (number + 3))
        noise = float(np.clip(noise, EXPERT_NOISE, MOST_NOISE))
    print(task, f"{noise:.2f}", flush=True)
    return round(noise, 2)


def main(episodes: int = 40, only: list[int] | None = None) -> None:
    rows, tasks = family_file("metaworld", "behaviours"), tasks_of("metaworld", only)
    found = Parallel(-1)(delayed(medium_noise)(task, episodes) for task in tasks)
    for task, noise in zip(tasks, found, strict=True):
        rows[task.number] = {"medium_noise": noise}
    write_rows("metaworld", "behaviours", rows)


if __name__ == "__main__":
    typer.run(main)

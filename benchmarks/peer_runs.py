"""One process's share of a peer's plain fine-tuning runs, with their evaluation.

    python benchmarks/peer_runs.py JOB.json

table.py writes the job, and reads each run's seconds and returns from the same file afterwards.
A peer imports, loads the data and compiles once for all its runs. It plays as many episodes as a
run of cl-orl, in batches, in cl-orl's own simulator, so that evaluation is as cheap for it.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from cl_orl.envs.cheetah import CheetahDir
from cl_orl.envs.rollouts import episode_measures, start_streams

Act = Callable[[np.ndarray], np.ndarray]
"""From a batch of raw observations to their actions."""
FineTune = Callable[[int], Iterator[Act]]
"""Given a seed, it yields the untrained policy, and then the policy after each stretch."""


@dataclass(frozen=True)
class Job:
    module: str
    """The peer. Its `fine_tuning(job)` gives a `FineTune`."""
    device: str
    precision: str
    files: list[str]
    """Each task's data."""
    seeds: list[int]
    stretch: int
    """The updates between two evaluations."""
    episodes: list[int]
    """The episodes of each task that are played after each stretch of a task."""


def make_runs(job: Job) -> Iterator[dict[str, object]]:
    fine_tune: FineTune = import_module(job.module).fine_tuning(job)
    envs = [CheetahDir(1.0), CheetahDir(-1.0)]

    def evaluate(act: Act, seed: int, episodes: int) -> list[float]:
        played = (
            episode_measures(
                env, lambda now: act(now.observations), start_streams([seed], range(episodes))
            )
            for env in envs
        )
        return [float(measures["return"].mean()) for measures in played]

    for seed in job.seeds:
        began = time.perf_counter()
        points = zip(fine_tune(seed), job.episodes[-1:] + job.episodes * len(envs), strict=True)
        returns = [evaluate(act, seed, episodes) for act, episodes in points]
        yield {"seed": seed, "seconds": time.perf_counter() - began, "returns": returns}


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(json.dumps(list(make_runs(Job(**json.loads(file.read_bytes()))))))

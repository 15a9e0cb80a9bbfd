"""cl-orl beside stock d3rlpy: the same data, networks, batch, precision and threads.

    python benchmarks/speed.py [--device cuda] [--threads N] [--json FILE]

The two take turns, so that a busy spell slows both, and each ratio is the median over
those rounds. The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import logging
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import structlog
import torch
import typer
from outcome import JsonFile, conclude

from cl_orl.engine.evaluation import Evaluator
from cl_orl.engine.placement import choose_device, default_threads, full_precision, torch_threads
from cl_orl.engine.stage import BLOCK
from cl_orl.engine.training import Training
from cl_orl.experiment.options import Options
from cl_orl.experiment.settings import resolve
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import SequenceTask, prepare

Work = Callable[[], int]
"""Does some work, and returns how many updates or steps that was."""

EPISODES = 50
TARGETS = {"td3_plus_bc updates": 3.0, "bc updates": 3.0, "evaluation steps": 5.0}
SLOWEST_ANSWER = 0.5


def rate(work: Work) -> float:
    start = time.perf_counter()
    count = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def race(ours: Work, theirs: Work, rounds: int) -> dict[str, float]:
    ours(), theirs()  # warm-up
    pairs = [(rate(ours), rate(theirs)) for _ in range(rounds)]
    ratios = [own / other for own, other in pairs]
    return {
        "cl_orl": statistics.median(own for own, _ in pairs),
        "d3rlpy": statistics.median(other for _, other in pairs),
        "ratio": statistics.median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
    }


def quieten() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    warnings.simplefilter("ignore", DeprecationWarning)


def start(
    algo: str,
    replay: str,
    sequence: list[SequenceTask],
    device: torch.device,
    settings: Mapping[str, Any] = {},
    select: str | None = None,
) -> Training:
    named = {"algo": algo, "replay": replay, "select": select, "preset": "quick", "seed": 0}
    options = dict.fromkeys(Options.model_fields) | named | {"device": str(device), "set": settings}
    return resolve(Options(**options)).start(sequence, device)


def our_updates(training: Training, recorded: bool = True, updates: int = 5 * BLOCK) -> Work:
    """Updates on the second task, after the strategy has kept its part of the first."""
    training.stage(0).end()
    stage = training.stage(1, steps=10**9)
    stage.repeater.records &= recorded
    done = 0

    def work() -> int:
        nonlocal done
        before = done
        while done < before + updates:
            done = stage.train_block(done, lambda count: None)
        return done - before

    return work


def their_updates(training: Training, updates: int = 3 * BLOCK) -> Work:
    data = training.sequence[1].load()
    buffer = d3rlpy.dataset.MDPDataset(
        data.observations, data.actions, data.rewards, data.terminals, data.timeouts
    )
    algo = training.learner.to_d3rlpy(1, training.scaler)
    silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}

    def work() -> int:
        algo.fit(buffer, n_steps=updates, n_steps_per_epoch=updates, **silent)
        return updates

    return work


def evaluations(training: Training, threads: int) -> tuple[Work, Work]:
    """Both score a policy on both tasks, as a run does at each evaluation."""
    envs = [task.env for task in training.sequence]
    evaluator = Evaluator(envs, training.scaler, 0, threads)
    algo = training.learner.to_d3rlpy(1, training.scaler)
    stock = gymnasium.make("HalfCheetah-v4", max_episode_steps=200)
    torso = stock.unwrapped.data.body("torso")
    space = gymnasium.spaces.Box(-np.inf, np.inf, (20,))
    env = gymnasium.wrappers.TransformObservation(stock, lambda o: np.append(o, torso.xpos), space)
    steps = len(envs) * EPISODES * 200

    def ours() -> int:
        evaluator.mean_returns(training.policies(), EPISODES)
        return steps

    def theirs() -> int:
        d3rlpy.metrics.EnvironmentEvaluator(env, n_trials=len(envs) * EPISODES)(algo, None)
        return steps

    return ours, theirs


def answer_seconds(*arguments: str) -> float:
    def ask() -> int:
        subprocess.run(
            [sys.executable, "-m", "cl_orl", *arguments], capture_output=True, check=True
        )
        return 1

    return 1 / statistics.median(rate(ask) for _ in range(9))


def main(
    device: str = "cpu",
    threads: int = default_threads(),
    rounds: int = 15,
    json_file: JsonFile = None,
) -> None:
    quieten()
    place = choose_device(device)
    sequence = prepare(make_plan("cheetah_dir_medium"))
    races: dict[str, dict[str, float]] = {}
    with torch_threads(threads), full_precision():
        for algo in ("td3_plus_bc", "bc"):
            training = start(algo, "none", sequence, place)
            races[f"{algo} updates"] = race(our_updates(training), their_updates(training), rounds)
        training = start("td3_plus_bc", "none", sequence, place)
        races["evaluation steps"] = race(*evaluations(training, threads), max(1, rounds // 3))
        plain, costs = our_updates(training), {}
        unrecorded = our_updates(start("td3_plus_bc", "none", sequence, place), recorded=False)
        costs["none, unrecorded"] = race(plain, unrecorded, max(1, rounds // 5))["ratio"]
    answers = {command: answer_seconds(command) for command in ("--help", "list")}

    print(f"{'per second':20} {'cl-orl':>8} {'d3rlpy':>8}  ratio (range)     target")
    for name, row in races.items():
        print(
            f"{name:20} {row['cl_orl']:8,.0f} {row['d3rlpy']:8,.0f} {row['ratio']:6.2f} "
            f"({row['lowest']:.1f}-{row['highest']:.1f})   {TARGETS[name]:5.0f}x"
        )
    print("An update's cost against none:", *(f"{k} {v:.2f}x" for k, v in costs.items()))
    print(
        *(f"cl-orl {k}: {v:.2f} s (target {SLOWEST_ANSWER})" for k, v in answers.items()), sep="\n"
    )
    figures = {"device": device, "threads": threads, "rounds": rounds, "races": races}
    figures |= {"update_cost": costs, "answer_seconds": answers}
    missed = [name for name, row in races.items() if row["ratio"] < TARGETS[name]]
    missed += [name for name, seconds in answers.items() if seconds > SLOWEST_ANSWER]
    conclude(figures, json_file, missed)


if __name__ == "__main__":
    typer.run(main)

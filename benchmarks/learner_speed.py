"""The other learners' speed: beside d3rlpy where it has them, and alone where it does not.

    python benchmarks/learner_speed.py [--parts races,generative] [--device cuda] [--json FILE]

The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import os
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch
from contestants import DATASET
from outcome import JsonFile, conclude, judged, launch, missed
from race import Contestant, race
from timing import (
    Work,
    as_in_a_run,
    our_updates,
    quieten,
    rate,
    start,
    stay_as_in_a_run,
    their_updates,
)

from cl_orl.config.learners import choose_learner
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from cl_orl.training.agent import Agent
from cl_orl.training.devices import choose_device, default_threads

RACES = {"bc": (3.0, 300), "iql": (2.5, 300), "cql": (1.8, 50)}
"""Each target, and the updates in a round."""
GENERATIVE = ["diffusion_bc", "diffusion_ql", "diffusion_dice", "qvpo", "gmpo", "fql"]
LEAST_BATCHING_GAIN = 5.0
EPISODES, HORIZON = 50, 200


def cheetah() -> gymnasium.Env[Any, Any]:
    """The first task, as one would write it with Gymnasium alone."""
    env = gymnasium.make("HalfCheetah-v4", max_episode_steps=HORIZON, ctrl_cost_weight=0.05)
    torso, space = env.unwrapped.data.body("torso"), gymnasium.spaces.Box(-np.inf, np.inf, (20,))
    return gymnasium.wrappers.TransformObservation(env, lambda o: np.append(o, torso.xpos), space)


def agent_for(algo: str, device: torch.device, settings: Mapping[str, Any] = {}) -> Agent:
    quieten()
    return start(algo, "none", prepare(make_plan(DATASET)), device, settings)


def evaluator_of(agent: Agent, threads: int) -> Evaluator:
    envs = [task.env for task in agent.tasks.sequence]
    return Evaluator(envs, agent.learner.layout, agent.tasks.scaling.scalers(1), 0, threads)


def updating(algo: str, updates: int, device: torch.device, threads: int, ours: bool) -> Work:
    """At d3rlpy's default settings."""
    agent = agent_for(algo, device, choose_learner(algo).configure({})[1])
    return our_updates(agent, updates=2 * updates) if ours else their_updates(agent, updates)


def evaluating(device: torch.device, threads: int, ours: bool) -> Work:
    """Both score a policy on both tasks, as a run does at each evaluation."""
    agent = agent_for("td3_plus_bc", device)
    if ours:
        play = partial(evaluator_of(agent, threads).means, agent.policies(), EPISODES)
    else:
        algo = agent.learner.to_d3rlpy(1, agent.tasks.scaling.scaler(1, 1))
        play = partial(d3rlpy.metrics.EnvironmentEvaluator(cheetah(), 2 * EPISODES), algo, None)

    def work() -> int:
        play()
        return 2 * EPISODES * HORIZON

    return work


def _side(begin: Callable[..., Work], threads: int, ours: bool) -> Work:
    if ours:
        stay_as_in_a_run(threads)
    else:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
    return begin(threads, ours)


def beside_d3rlpy(
    name: str, begin: Callable[..., Work], threads: int, rounds: int, least: float
) -> dict[str, Any]:
    """Each has a process, since a run of cl-orl replaces PyTorch's matrix products for good."""
    cores = (frozenset(os.sched_getaffinity(0)),)
    field = {
        who: Contestant(partial(_side, begin, threads, who == "cl_orl"), cores)
        for who in ("cl_orl", "d3rlpy")
    }
    ours, theirs = race(field, rounds, seconds=0.0).values()
    row = {"cl_orl": ours.rate, "d3rlpy": theirs.rate} | ours.against(theirs)
    return judged(f"{name} ({ours.rate:,.1f}/s, d3rlpy {theirs.rate:,.1f}/s)", row, least=least)


def phase_rates(agent: Agent) -> dict[str, float]:
    trainer, rates = agent.trainer(0), {}
    for name, span in (agent.learner.phases(trainer.task.steps) or {"all": range(10**9)}).items():

        def work(first: int = span.start) -> int:
            return trainer.train_block(first) - first

        work()
        rates[name] = statistics.median(rate(work) for _ in range(3))
    return rates


def one_state_at_a_time(agent: Agent) -> Work:
    """One episode, through the same simulator and policy."""
    evaluator = Evaluator(
        [agent.tasks.sequence[0].env],
        agent.learner.layout,
        agent.tasks.scaling.scalers(1),
        0,
        threads=1,
    )
    return lambda: len(evaluator.means(agent.policies()[:1], 1)) * HORIZON


def generative(algo: str, device: torch.device, threads: int) -> dict[str, Any]:
    """At the `quick` preset. An evaluation is 50 episodes of each of the two tasks."""
    agent = agent_for(algo, device)
    rates, steps = phase_rates(agent), len(agent.tasks.sequence) * EPISODES * HORIZON
    evaluator, single = evaluator_of(agent, threads), one_state_at_a_time(agent)

    def batched() -> int:
        evaluator.means(agent.policies(), EPISODES)
        return steps

    pairs = [(rate(batched), rate(single)) for _ in range(4)][1:]  # The first is a warm-up.
    seconds = steps / statistics.median(together for together, _ in pairs)
    gain = statistics.median(together / alone for together, alone in pairs)
    shown = ", ".join(f"{name} {value:.0f}" for name, value in rates.items())
    return judged(
        f"{algo} (updates/s {shown}; evaluation {seconds:.1f} s), against one state at a time",
        {"updates": rates, "evaluation_seconds": seconds, "ratio": gain},
        least=LEAST_BATCHING_GAIN,
    )


def main(
    parts: str = "races,evaluation,generative",
    device: str = "cpu",
    threads: int = default_threads(),
    rounds: int = 9,
    json_file: JsonFile = None,
) -> None:
    place, rows = choose_device(device), {}
    if "races" in parts:
        for algo, (target, updates) in RACES.items():
            begin = partial(updating, algo, updates, place)
            rows[algo] = beside_d3rlpy(algo, begin, threads, rounds, target)
    if "evaluation" in parts:
        rows["evaluation"] = beside_d3rlpy(
            "Evaluation", partial(evaluating, place), threads, min(rounds, 5), LEAST_BATCHING_GAIN
        )
    if "generative" in parts:
        with as_in_a_run(threads):
            rows |= {algo: generative(algo, place, threads) for algo in GENERATIVE}
    figures = {"device": device, "threads": threads, "rounds": rounds, "ratios": rows}
    conclude(figures, json_file, missed(rows))


if __name__ == "__main__":
    launch(main)

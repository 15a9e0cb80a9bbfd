"""The other learners' speed: beside d3rlpy where it has them, and alone where it does not.

    python benchmarks/learner_speed.py [--parts races,generative] [--device cuda] [--json FILE]

The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import statistics
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch
from outcome import JsonFile, conclude, launch
from timing import Work, as_in_a_run, our_updates, quieten, race, rate, start, their_updates

from cl_orl.config.learners import choose_learner
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import SequenceTask, prepare
from cl_orl.training.agent import Agent
from cl_orl.training.devices import choose_device, default_threads, full_precision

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


def races(
    sequence: list[SequenceTask], device: torch.device, threads: int, rounds: int
) -> dict[str, Any]:
    """At d3rlpy's default settings."""
    found = {}
    for algo, (target, updates) in RACES.items():
        _, defaults = choose_learner(algo).configure({})
        agent = start(algo, "none", sequence, device, defaults)
        ours, theirs = our_updates(agent, updates=2 * updates), their_updates(agent, updates)
        row = found[algo] = race(as_in_a_run(threads)(ours), theirs, rounds) | {"target": target}
        print(
            f"{algo}: {row['cl_orl']:.1f} updates/s, d3rlpy {row['d3rlpy']:.1f}: "
            f"{row['ratio']:.2f}x ({row['lowest']:.2f}-{row['highest']:.2f}), target {target}x"
        )
    return found


def evaluation(sequence: list[SequenceTask], device: torch.device, threads: int) -> dict[str, Any]:
    """Both score a policy on both tasks, as a run does at each evaluation."""
    agent, steps = start("td3_plus_bc", "none", sequence, device), 2 * EPISODES * HORIZON
    evaluator = Evaluator(
        [task.env for task in sequence], agent.learner.layout, agent.tasks.scaler, 0, threads
    )
    algo, env = agent.learner.to_d3rlpy(1, agent.tasks.scaler), cheetah()

    @as_in_a_run(threads)
    def ours() -> int:
        evaluator.mean_returns(agent.policies(), EPISODES)
        return steps

    def theirs() -> int:
        d3rlpy.metrics.EnvironmentEvaluator(env, n_trials=2 * EPISODES)(algo, None)
        return steps

    row = race(ours, theirs, rounds=5)
    print("Evaluation: {cl_orl:,.0f} steps/s, d3rlpy {d3rlpy:,.0f}: {ratio:.1f}x".format(**row))
    return row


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
        [agent.tasks.sequence[0].env], agent.learner.layout, agent.tasks.scaler, 0, threads=1
    )
    return lambda: len(evaluator.mean_returns(agent.policies()[:1], 1)) * HORIZON


def generative(sequence: list[SequenceTask], device: torch.device, threads: int) -> dict[str, Any]:
    """At the `quick` preset. An evaluation is 50 episodes of each of the two tasks."""
    found = {}
    for algo in GENERATIVE:
        agent = start(algo, "none", sequence, device)
        rates, steps = phase_rates(agent), len(sequence) * EPISODES * HORIZON
        evaluator = Evaluator(
            [task.env for task in sequence], agent.learner.layout, agent.tasks.scaler, 0, threads
        )

        def batched(evaluator: Evaluator = evaluator, agent: Agent = agent) -> int:
            return len(evaluator.mean_returns(agent.policies(), EPISODES)) * EPISODES * HORIZON

        row = race(batched, one_state_at_a_time(agent), rounds=3)
        seconds, gain = steps / row["cl_orl"], row["ratio"]
        found[algo] = {"updates": rates, "evaluation_seconds": seconds, "batching_gain": gain}
        shown = ", ".join(f"{name} {value:.0f}" for name, value in rates.items())
        print(f"{algo}: updates/s {shown}; evaluation {seconds:.1f} s, {gain:.1f}x one at a time")
    return found


def main(
    parts: str = "races,evaluation,generative",
    device: str = "cpu",
    threads: int = default_threads(),
    rounds: int = 9,
    json_file: JsonFile = None,
) -> None:
    quieten()
    place, sequence = choose_device(device), prepare(make_plan("cheetah_dir_medium"))
    found: dict[str, Any] = {"device": device, "threads": threads, "rounds": rounds}
    missed = []
    torch.set_num_threads(threads)  # For d3rlpy.
    with full_precision():
        if "races" in parts:
            rows = found["races"] = races(sequence, place, threads, rounds)
            missed += [algo for algo, row in rows.items() if row["ratio"] < row["target"]]
        if "generative" in parts:
            with as_in_a_run(threads):
                rows = found["generative"] = generative(sequence, place, threads)
            missed += [k for k, row in rows.items() if row["batching_gain"] < LEAST_BATCHING_GAIN]
        if "evaluation" in parts:
            row = found["evaluation"] = evaluation(sequence, place, threads)
            missed += ["evaluation"] * (row["ratio"] < LEAST_BATCHING_GAIN)
    conclude(found, json_file, missed)


if __name__ == "__main__":
    launch(main)

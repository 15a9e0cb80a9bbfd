"""How much faster `dt` learns and acts than d3rlpy's Decision Transformer of the same size.

    python benchmarks/transformer_speed.py [--sizes quick,medium] [--device cuda] [--json FILE]

The two take turns, on `ant_dir` data. Acting leaves out the simulator: cl-orl plays a batch of 25
episodes, as an evaluation does, and d3rlpy's `StatefulTransformerWrapper` can only play one.
The exit status is 1 if a target is missed.
"""

import statistics
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from outcome import JsonFile, conclude, judged, launch, missed
from timing import Work, as_in_a_run, our_updates, quieten, rate, start, their_updates

from cl_orl.core.policy import LearnerPolicy
from cl_orl.envs.base import Array, Environment
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from cl_orl.training.agent import Agent

UNITS = "algo.encoder_factory.hidden_units"
SIZES: dict[str, dict[str, Any]] = {
    "quick": {},
    "medium": {UNITS: [128], "algo.num_layers": 3, "algo.context_size": 20, "algo.batch_size": 16}
    | {f"algo.{place}_dropout": 0.1 for place in ("attn", "resid", "embed")},
}
UPDATES = {"quick": 200, "medium": 100}
LEAST_GAINS, EPISODES, ROUNDS = {"updates": 2.0, "actions": 10.0}, 25, 3


class Idle(Environment):
    """A simulator that costs nothing: every state is zero."""

    horizon, thread_safe = 200, True

    def __init__(self, observation_size: int, action_size: int) -> None:
        self.observation_size, self.action_size = observation_size, action_size

    def reset(self, streams: Any) -> Array:
        return np.zeros((len(streams), self.observation_size), np.float32)

    def observe(self, states: Array) -> Array:
        return states

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        return states, states[:, 0], np.zeros(len(states), bool)


def our_actions(agent: Agent) -> Work:
    layout, scalers = agent.learner.layout, agent.tasks.scaling.scalers(1)
    evaluator = Evaluator([Idle(*layout.size_of(0))] * 2, layout, scalers, 0, threads=1)
    policies = {1: LearnerPolicy(agent.learner, 1)}
    return lambda: int(evaluator.measures(policies, EPISODES)[1]["length"].sum())


def their_actions(agent: Agent) -> Work:
    learner = agent.learner
    algo = learner.to_d3rlpy(1, agent.tasks.scaling.scaler(1, 1))
    wrapper = algo.as_stateful_wrapper(learner.target_return(1))
    state = np.zeros(learner.layout.observation_size, np.float32)
    return lambda: len([wrapper.predict(state, 0.0) for _ in range(Idle.horizon)])


def race(ours: Work, theirs: Work, as_ours: Callable[[], Any]) -> dict[str, float]:
    """The median rates and their ratio. The first round is left out, since it sets things up."""
    rates = []
    for _ in range(ROUNDS + 1):
        with as_ours():
            own = rate(ours)
        rates.append((own, rate(theirs)))
    own, other = map(statistics.median, zip(*rates[1:], strict=True))
    return {"cl-orl": round(own, 1), "d3rlpy": round(other, 1), "ratio": round(own / other, 2)}


def main(sizes: str = ",".join(SIZES), device: str = "cpu", json_file: JsonFile = None) -> None:
    quieten()
    sequence, rows = prepare(make_plan("ant_dir_medium", [10, 15])), {}
    for size in sizes.split(","):
        agent = start("dt", "none", sequence, torch.device(device), SIZES[size])
        with as_in_a_run(None):
            ours = our_updates(agent, updates=UPDATES[size])
        theirs = their_updates(agent, UPDATES[size] // 4)
        found = {"updates": race(ours, theirs, lambda: as_in_a_run(None))}
        found["actions"] = race(our_actions(agent), their_actions(agent), nullcontext)
        for kind, row in found.items():
            name = f"{size}, {kind} a second"
            rows[name] = judged(name, row, LEAST_GAINS[kind])
    conclude(rows, json_file, missed(rows))


if __name__ == "__main__":
    launch(main)

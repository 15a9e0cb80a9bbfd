"""Runs that take a moment: tiny networks, a few updates, made-up data and no simulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
from cl_orl.config.run_config import RunConfig
from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.data.moments import Moments
from cl_orl.data.transitions import Transitions
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.agent import Agent
from cl_orl.training.task_loader import leave_unfitted

TASKS, ROWS = 3, 48
_OBSERVATIONS, _ACTIONS, _EPISODE, _BLOCK = 5, 2, 12, 3


@dataclass(frozen=True)
class Learned:
    """The outcome of a miniature run."""

    weights: dict[str, Tensor]
    """Of each task's policy at the end, as `task.network`."""
    memory_bytes: int
    obstacle: str
    """Why steps that were promised to be `capturable` could not be recorded, if any could not."""


def learn(
    settings: RunConfig,
    *,
    rows: int = ROWS,
    steps: int | None = None,
    recorded: bool = False,
    checkpoint: Path | None = None,
) -> Learned:
    """With `checkpoint`, a new learner and strategy take over from that file after every block."""
    sequence = [_made_up_task(index, rows) for index in range(TASKS)]

    def start() -> Agent:
        return settings.start(sequence, torch.device("cpu"), fit_model=leave_unfitted)

    def resumed(agent: Agent, state: Mapping[str, Tensor]) -> tuple[Agent, Any]:
        assert checkpoint is not None
        agent.checkpointer.save(checkpoint, state, {})
        return (fresh := start()), fresh.checkpointer.load(checkpoint)[0]

    agent, memory_bytes, obstacle = start(), 0, ""
    for index in range(TASKS):
        agent.policies()
        trainer = agent.trainer(index, steps=steps)
        for first in range(0, trainer.task.steps, _BLOCK):
            if checkpoint and first > 0:
                agent, state = resumed(agent, trainer.state())
                trainer = agent.trainer(index, steps=steps, begun=True)
                trainer.restore(state)
            trainer.repeater.records &= recorded
            trainer.period = 1  # Or so few updates would never get as far as a replay.
            trainer.train_block(first, _BLOCK)
            obstacle = obstacle or trainer.repeater.obstacle or trainer.rollouts.obstacle
        trainer.end()
        memory_bytes = max(memory_bytes, agent.audit_memory(index))
        if checkpoint:
            agent, _ = resumed(agent, {})
    own = enumerate(map(_weights, agent.policies()))
    weights = {f"{j}.{name}": tensor for j, tensors in own for name, tensor in tensors.items()}
    return Learned(weights, memory_bytes, obstacle)


def _weights(policy: Policy) -> dict[str, Tensor]:
    """A learner's weights under their networks' names, and whatever else the policy has."""
    if not isinstance(policy, LearnerPolicy):
        return policy.tensors()
    networks = {network.weights for network in policy.learner.networks.values()}
    others = {path: x for path, x in policy.tensors().items() if x not in networks}
    return policy.learner.snapshot() | others


def _made_up_task(index: int, rows: int) -> SequenceTask:
    """Random walks. Each task's actions are another function of the state."""
    stream = np.random.default_rng(index)
    mapping = stream.normal(size=(_OBSERVATIONS, _ACTIONS))
    walks = stream.normal(size=(rows // _EPISODE, _EPISODE + 1, _OBSERVATIONS)).cumsum(1) / 3
    states, successors = (
        x.reshape(rows, -1).astype(np.float32) for x in (walks[:, :-1], walks[:, 1:])
    )
    data = Transitions(
        observations=states,
        actions=np.sin(states @ mapping).astype(np.float32),
        rewards=successors[:, index],
        next_observations=successors,
        terminals=np.arange(rows) == _EPISODE - 1,
        episode_ids=np.arange(rows) // _EPISODE,
    )
    facts: dict[str, Any] = {
        "observation_size": _OBSERVATIONS,
        "action_size": _ACTIONS,
        "transitions": rows,
        "origin": "generated",
    }
    facts |= {"sha256": data.fingerprint(), "action_bounds": [[-1] * _ACTIONS, [1] * _ACTIONS]}
    return SequenceTask(f"task {index}", None, "made up", lambda: data, facts, Moments.of(states))

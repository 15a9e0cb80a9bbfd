"""Does a simulator reproduce a recording? Replay single steps, and compare."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cl_orl.data.transitions import Transitions
from cl_orl.envs.action_bounds import to_unit_range
from cl_orl.envs.base import Environment
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import batches

_ROWS = 200
_AT_ONCE = 25
# Rounding to float32 gives about 1e-5; the wrong capsule inertia, 0.03 and more.
PHYSICS_TOLERANCE = 1e-3
REWARD_TOLERANCE = 1e-2


class Errors(NamedTuple):
    """Medians over replayed transitions. None if the simulator cannot be put into their states."""

    physics_error: float | None = None
    """Of the largest error in the next observation."""
    reward_error: float | None = None


def replay_errors(data: Transitions, env: Environment) -> Errors:
    known = np.flatnonzero(data.has_successor)
    if len(known) == 0:
        return Errors()
    # At random, since even spacing could meet the same step of every episode.
    rows = np.random.default_rng(0).choice(known, min(_ROWS, len(known)), replace=False)
    physics, reward = [], []
    for span in batches(len(rows), _AT_ONCE):
        part = rows[span]
        states = env.restore(data.observations[part])
        if states is None:
            return Errors()
        states, rewards, _ = env.step(states, to_unit_range(data.actions[part], env.action_bounds))
        physics.append(np.abs(env.observe(states) - data.next_observations[part]).max(1))
        reward.append(np.abs(rewards - data.rewards[part]))
    return Errors(*(float(np.median(np.concatenate(errors))) for errors in (physics, reward)))


def with_fitting_inertia(task: FamilyTask, data: Transitions) -> FamilyTask:
    """The task with the capsule inertia that replays this data, unless one was asked for."""
    if "inertia" in task.changes or task.inertia is None:
        return task
    other = "stock" if task.inertia == "legacy" else "legacy"
    changed = replace(task, changes={**task.changes, "inertia": other})
    own, theirs = (replay_errors(data, each.env).physics_error for each in (task, changed))
    # Only a clear win counts: where neither fits, a small difference means nothing.
    fits_better = own is not None and theirs is not None and theirs < own / 2
    return changed if fits_better else task

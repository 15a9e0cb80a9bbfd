"""Holding out some of a task's episodes, on which a policy is scored in place of a simulator."""

from dataclasses import replace

import numpy as np

from cl_orl.data.moments import Moments
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Array
from cl_orl.errors import UsageError
from cl_orl.tasks.sequence import SequenceTask

_FEW_EPISODES = 5


class NothingToScoreError(UsageError):
    """A task's held-out actions do not vary, so no fit to them can be measured."""


def holding_out(task: SequenceTask, share: float) -> SequenceTask:
    """This task, without that share of its data in training. Every run holds out the same rows."""
    data = task.load()
    is_held = held_out_rows(data, share)
    variance = float(data.actions[is_held].var(0, dtype=np.float64).mean()) if is_held.any() else 0
    if variance < 1e-12 or is_held.all():
        raise NothingToScoreError(
            f"{task.name} has too few different actions to hold some out and score a policy on."
        )
    facts = {"share": share, "rows": int(is_held.sum()), "action_variance": variance}
    return replace(
        task,
        provenance=task.provenance | {"held_out": facts},
        moments=Moments.of(data.observations[~is_held]),
        is_held_out=is_held,
    )


def held_out_rows(data: Transitions, share: float) -> Array:
    """The rows of some random episodes or, if there are only a few, the end of each."""
    lengths = np.bincount(data.episode_ids)
    if len(lengths) < _FEW_EPISODES:
        steps_left = lengths.cumsum()[data.episode_ids] - np.arange(len(data))
        is_late: Array = steps_left <= share * lengths[data.episode_ids]
        return is_late
    count = max(1, round(share * len(lengths)))
    return np.isin(data.episode_ids, np.random.default_rng(0).permutation(len(lengths))[:count])

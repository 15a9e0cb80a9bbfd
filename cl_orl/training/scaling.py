"""Which statistics normalise a task's observations, at each point of a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from d3rlpy.preprocessing import StandardObservationScaler

from cl_orl.data.moments import Moments
from cl_orl.envs.base import Array
from cl_orl.settings import ScalingRule
from cl_orl.tasks.sequence import SequenceTask

Reach = Literal["all", "unseen", "none"]
_LARGEST_INPUT = 4.0
"""A shared scale is widened where a new task's inputs would have a larger root mean square."""


@dataclass(frozen=True)
class Scaling:
    """The statistics of a sequence. Row k is in force while task k is learned.

    Row k depends on no later task, and nothing uses it before task k begins.

    Args:
        means: What is taken off each column: [tasks, columns].
        stds: What each column is then divided by.
        sizes: How many columns each task has.
        reach: Which other tasks the latest row serves: `all`, those still `unseen`, or `none`.
            The rest keep their own row or, until they begin, the first.
    """

    means: Array
    stds: Array
    sizes: Sequence[int]
    reach: Reach = "none"

    @classmethod
    def of(cls, sequence: Sequence[SequenceTask], rule: ScalingRule, reach: Reach) -> "Scaling":
        """The scaling under this rule. `reach` matters only to `auto`."""
        sizes, own = [task.sizes[0] for task in sequence], [task.moments for task in sequence]
        is_one_robot = len({(task.robot, task.sizes) for task in sequence}) == 1
        if rule == "auto":
            return cls.from_moments(_widened(own) if reach == "all" else own, sizes, reach)
        if rule == "first_task" and is_one_robot:
            return cls.from_moments(own[:1] * len(own), sizes)
        return cls.none(sizes)

    @classmethod
    def from_moments(
        cls, rows: Sequence[Moments], sizes: Sequence[int], reach: Reach = "none"
    ) -> "Scaling":
        """The scaling with these rows. A missing or constant column has scale 1."""
        means, stds = np.zeros((2, len(rows), max(sizes)), np.float32)
        for task, (mean, std) in enumerate(rows):
            means[task, : len(mean)], stds[task, : len(std)] = mean, std
        stds[stds == 0] = 1.0
        return cls(means, stds, sizes, reach)

    @classmethod
    def none(cls, sizes: Sequence[int]) -> "Scaling":
        """The scaling that leaves observations as they are."""
        return cls.from_moments([Moments(np.zeros(0), np.zeros(0))] * len(sizes), sizes)

    def scaler(self, task: int, latest: int | None) -> StandardObservationScaler:
        """A task's scaler once the task `latest` has begun, or with None before any has."""
        row, size = latest or 0, self.sizes[task]
        if self.reach != "all" and task <= row:
            row = task
        elif self.reach == "none":
            row = 0
        return StandardObservationScaler(self.means[row, :size], self.stds[row, :size], eps=0.0)

    def scalers(self, latest: int | None) -> list[StandardObservationScaler]:
        """The `scaler` of every task."""
        return [self.scaler(task, latest) for task in range(len(self.sizes))]

    def change_at(self, task: int) -> Array | None:
        """What multiplies each column of the earlier tasks' inputs as this task begins, if any."""
        if self.reach != "all" or task == 0 or (self.stds[task] == self.stds[task - 1]).all():
            return None
        factors: Array = self.stds[task - 1] / self.stds[task]
        return factors


def _widened(tasks: Sequence[Moments]) -> list[Moments]:
    """Statistics that all tasks can share, as they are once each task has begun.

    A column is centred by the first task that has it, and scaled by the first in which it moves.
    A later task widens that scale only as far as it must, so that old inputs change little.
    """
    rows, centre, scale = [], np.zeros(0), np.zeros(0)
    for task in tasks:
        size = len(task.mean)
        centre = np.concatenate([centre, task.mean[len(centre) :]])
        scale = np.pad(scale, (0, len(centre) - len(scale)))
        spread, old = task.spread_about(centre[:size]), scale[:size]
        scale[:size] = np.where(old > 0, np.maximum(old, spread / _LARGEST_INPUT), spread)
        rows.append(Moments(centre, scale))
    return rows

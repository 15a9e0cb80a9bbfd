"""What a learner or a selector needs in order to model one task."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.core.batch import Batch
from cl_orl.envs.base import Termination


@dataclass(eq=False)
class World:
    """Gives one task's dynamics model, and converts between its units and the run's.

    A model works on raw observations, whereas learners and strategies see normalised ones.

    Args:
        mean: The mean by which the run normalises observations.
        std: The standard deviation by which it does.
        termination: Says which raw observations end an episode, if the task has such a rule.
        fit: Gives this task's ensemble for a config, from the cache or by fitting it now.
    """

    mean: Tensor
    std: Tensor
    termination: Termination | None
    fit: Callable[[EnsembleConfig], Ensemble]

    def become(self, other: "World") -> None:
        """Take another task's values, so that whatever holds this object moves on to that task."""
        vars(self).update(vars(other))

    def raw(self, observations: Tensor) -> Tensor:
        """Undo the normalisation of these observations."""
        return observations * self.std + self.mean

    def normalised(self, observations: Tensor) -> Tensor:
        """Normalise these raw observations."""
        return (observations - self.mean) / self.std

    def raw_rows(self, rows: Batch) -> Batch:
        """These rows, with raw observations and next observations."""
        before, after = self.raw(rows.observations), self.raw(rows.next_observations)
        return replace(rows, observations=before, next_observations=after)

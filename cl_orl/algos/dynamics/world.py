"""What it takes to model one task, beyond its normalised rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.core.batch import Batch
from cl_orl.envs.base import Termination


@dataclass(eq=False)
class World:
    mean: Tensor
    std: Tensor
    """What the run normalises observations by."""
    termination: Termination | None
    """The family's rule, if it has one."""
    fit: Callable[[EnsembleConfig], Ensemble]
    """This task's own ensemble: from the cache, or else fitted now."""

    def become(self, other: "World") -> None:
        """Stand for another task from now on."""
        vars(self).update(vars(other))

    def raw(self, observations: Tensor) -> Tensor:
        return observations * self.std + self.mean

    def normalised(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) / self.std

    def raw_rows(self, rows: Batch) -> Batch:
        before, after = self.raw(rows.observations), self.raw(rows.next_observations)
        return replace(rows, observations=before, next_observations=after)

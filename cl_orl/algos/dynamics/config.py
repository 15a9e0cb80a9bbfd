"""The settings that the model-based learners share."""

from dataclasses import dataclass, field
from typing import Annotated

from d3rlpy.algos import SACConfig
from pydantic import Field

from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.core.field_types import Count, Share
from cl_orl.errors import UsageError

_MOST_SYNTHETIC_ROWS = 20_000_000


@dataclass
class ModelBasedConfig(SACConfig):
    """The settings of a model-based learner, beside those that d3rlpy's `SACConfig` explains.

    Args:
        actor_learning_rate: The actor's first rate. It falls to zero over a task, along a cosine.
        temp_learning_rate: The temperature's learning rate. Zero fixes the temperature.
        cloning_weight: The weight of imitating the real rows in the actor's loss.
        real_ratio: The share of a batch that is real data. At 1 there is no model.
        rollout_interval: New rollouts are made every so many updates.
        rollout_batch_size: How many rollouts are made each time.
        rollout_horizon: The steps in a rollout.
        rollouts_kept: The buffer of imagined rows has room for so many rounds of rollouts.
        dynamics: The settings of the dynamics ensemble.
        carried_model_steps: With `replay_model`, the model's updates at the start of each task.
    """

    actor_learning_rate: float = 1e-4
    temp_learning_rate: float = 1e-4
    real_ratio: Share = 0.5
    rollout_interval: int = 1000
    rollout_batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 50_000
    rollout_horizon: Count = 5
    rollouts_kept: Count = 5
    dynamics: EnsembleConfig = field(default_factory=EnsembleConfig)
    carried_model_steps: int = 50_000
    cloning_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.rollout_size * self.rollouts_kept > _MOST_SYNTHETIC_ROWS:
            raise UsageError(
                f"The synthetic buffer would hold more than {_MOST_SYNTHETIC_ROWS:,} rows. Lower "
                "algo.rollout_batch_size, algo.rollout_horizon or algo.rollouts_kept."
            )

    @property
    def rollout_size(self) -> int:
        """The most rows that one round of rollouts can make."""
        return self.rollout_batch_size * self.rollout_horizon

    @property
    def real_rows(self) -> int:
        """How many rows of a batch are real."""
        return round(self.real_ratio * self.batch_size)

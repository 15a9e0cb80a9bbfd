"""What every task's environment provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Environment(ABC):
    """One task, as functions of a batch of states. Actions lie in [-1, 1].

    The caller holds the states, one row per episode, so it can drop or restart
    episodes by indexing, and several threads can share one environment.
    """

    observation_size: int
    action_size: int
    horizon: int

    @abstractmethod
    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        """Draw one start state from each stream."""

    @abstractmethod
    def observe(self, states: Array) -> Array:
        """The float32 observations of these states."""

    @abstractmethod
    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The next states, the rewards, and which episodes truly ended."""

    def behaviour_inputs(self, observations: Array) -> Array:
        """What the shipped behaviour policies see of these observations."""
        return observations

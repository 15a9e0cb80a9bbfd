"""What every task's environment provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cl_orl.envs.physics import Physics

Array = NDArray[Any]
Termination = Callable[[Any], Any]
"""Which of these raw observations end an episode. It takes arrays and tensors alike."""


class Environment(ABC):
    """One task, as functions of a batch of states. Actions lie in [-1, 1].

    The caller holds the states, one row per episode, so it can drop or restart
    episodes by indexing, and several threads can share one environment.
    """

    observation_size: int
    action_size: int
    horizon: int
    robot: str
    """Tasks whose observations mean the same have the same robot."""
    can_terminate = True
    is_maze = False
    """If so, observations start with x and y, and a recording may go on past the goal."""
    thread_safe = True
    rows_per_thread: int | None = None
    """The fewest rows of a step that are worth handing to another thread, which is about 200
    microseconds of physics. With None, a step is never split."""
    holds_gil = False
    """Whether its steps are mostly Python, so that it takes processes to share them. It and its
    states then have to survive pickling."""
    scores_success = False
    """Whether its score is the share of episodes that succeed, in place of their return."""
    action_bounds: tuple[Any, Any] = (-1.0, 1.0)
    """What -1 and 1 stand for, in the units of recorded data."""

    @abstractmethod
    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        """Draw one start state from each stream."""

    @abstractmethod
    def observe(self, states: Array) -> Array:
        """The float32 observations of these states."""

    @abstractmethod
    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The next states, the rewards, and which episodes have ended."""

    def truncated(self, states: Array) -> Array:
        """Which of these ended episodes were only cut off, before the time limit."""
        return np.zeros(len(states), bool)

    def succeeded(self, states: Array) -> Array:
        """Which of these episodes have just solved the task."""
        return np.zeros(len(states), bool)

    @property
    def termination(self) -> Termination | None:
        """The rule for states that a model imagines, if observations alone decide it."""
        return None

    def restore(self, observations: Array) -> Array | None:
        """States that give these observations, if they can be found, for replaying data."""
        return None

    def behaviour_inputs(self, observations: Array) -> Array:
        """What the shipped behaviour policies see of these observations."""
        return observations


class BuiltIn(Environment):
    """The environment of a family's task."""

    @abstractmethod
    def change(self, physics: "Physics") -> None:
        """Multiply its gravity, masses and friction. That is done once, before any step."""

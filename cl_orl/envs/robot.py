"""What the MuJoCo tasks share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cl_orl.envs.base import Array, BuiltIn, Termination
from cl_orl.envs.physics import Physics, Simulator


class Robot(BuiltIn):
    """A task on one simulator. An observation is `qpos` without the position, then `qvel`."""

    simulator: Simulator
    rows_per_thread: int | None = 3
    hidden_positions = 1
    """How many leading entries of `qpos` an observation leaves out."""

    def change(self, physics: Physics) -> None:
        self.simulator.change(physics)

    def start_noise(self, stream: np.random.Generator) -> tuple[Array, Array]:
        """What a reset adds to `qpos` and `qvel`."""
        model = self.simulator.model
        return stream.uniform(-0.1, 0.1, model.nq), stream.normal(0.0, 0.1, model.nv)

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        qpos, qvel = map(np.array, zip(*map(self.start_noise, streams), strict=True))
        return self.simulator.states(self.simulator.model.qpos0 + qpos, qvel)

    def observe(self, states: Array) -> Array:
        return states[:, 1 + self.hidden_positions : self.simulator.width].astype(np.float32)

    def restore(self, observations: Array) -> Array:
        hidden = np.zeros((len(observations), 1 + self.hidden_positions))
        return np.column_stack([hidden, observations])

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        after = self.simulator.step(states, actions)
        return after, self.reward(self.velocity(states, after), actions), self.fallen(after)

    def velocity(self, states: Array, after: Array) -> Array:
        """The torso's mean velocity over a step: [rows, hidden positions]."""
        moved = slice(1, 1 + self.hidden_positions)
        velocity: Array = (after[:, moved] - states[:, moved]) / self.simulator.dt
        return velocity

    def reward(self, velocity: Array, actions: Array) -> Array:
        """The reward of a step with this `velocity`, in a task that pays for one."""
        raise NotImplementedError

    def recorded_velocity(
        self, observations: Array, actions: Array, rewards: Array, successors: Array
    ) -> Array:
        """The `velocity` of steps that were recorded in this task. By default they are replayed."""
        states = self.restore(observations)
        return self.velocity(states, self.simulator.step(states, actions))

    @staticmethod
    def healthy(observed: Any) -> Any:
        """Whether an episode goes on. It uses only operators, so that it takes tensors too."""
        return True

    def fallen(self, states: Array) -> Array:
        if not self.can_terminate:
            return np.zeros(len(states), bool)
        going_on = self.healthy(states[:, 1 + self.hidden_positions : self.simulator.width])
        return ~np.broadcast_to(going_on, len(states))

    @property
    def termination(self) -> Termination | None:
        joints = self.simulator.width - 1 - self.hidden_positions
        healthy = self.healthy  # Strategies get this rule, so it must not hold the simulator.

        def ended(observations: Any) -> Any:
            # A model can diverge where no simulator would.
            return ~((abs(observations[:, :joints]) < 100).all(1) & healthy(observations))

        return ended


def effort(actions: Array) -> Array:
    """|action|^2"""
    squares: Array = np.square(actions).sum(1)
    return squares

"""The ant on open ground: MACAW's `ant_dir`, and D4RL's `ant`."""

from typing import Any

import numpy as np

from cl_orl.envs.base import Array
from cl_orl.envs.physics import Inertia, Simulator, load_model
from cl_orl.envs.robot import Robot, effort


class AntDir(Robot):
    """reward = velocity along the heading `goal` + 1 - 0.5 |action|^2 - 0.0005 |contacts|^2"""

    observation_size, action_size, horizon = 27, 8, 200
    robot, hidden_positions = "Ant", 2

    def __init__(self, goal: float, inertia: Inertia = "legacy") -> None:
        self.heading = np.array([np.cos(goal), np.sin(goal)])
        self.simulator = Simulator(load_model("ant.xml", inertia), frame_skip=5)

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        after, forces = self.simulator.step_with_contacts(states, actions)
        contact_cost = 0.0005 * np.square(forces.clip(-1.0, 1.0)).sum((1, 2))
        rewards = self.reward(self.velocity(states, after), actions) - contact_cost
        return after, rewards, self.fallen(after)

    def reward(self, velocity: Array, actions: Array) -> Array:
        progress: Array = (velocity * self.heading).sum(1)
        return progress + 1.0 - 0.5 * effort(actions)

    @staticmethod
    def healthy(observed: Any) -> Any:
        height = observed[:, 0]
        return (height >= 0.2) & (height <= 1.0) & (abs(observed) < np.inf).all(1)

    def behaviour_inputs(self, observations: Array) -> Array:
        return body_frame_inputs(observations, self.heading)


class D4rlAnt(AntDir):
    """Gymnasium's Ant-v4, with the 84 contact columns that are all zero in D4RL's files."""

    observation_size, horizon = 111, 1000
    robot = "D4RL's ant"

    def __init__(self, inertia: Inertia = "stock") -> None:
        super().__init__(0.0, inertia)

    def observe(self, states: Array) -> Array:
        return np.pad(super().observe(states), ((0, 0), (0, 84)))

    def restore(self, observations: Array) -> Array:
        return super().restore(observations[:, :27])

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        return Robot.step(self, states, actions)


def body_frame_inputs(body: Array, heading: Array) -> Array:
    """The ant's 27 body values and a unit heading, as the ant itself would feel them.

    These do not change when ant and heading turn together, so one gait serves every heading.
    """
    body = body.astype(np.float64)
    orientation = body[:, 1:5] / np.linalg.norm(body[:, 1:5], axis=1, keepdims=True)
    scalar, axis = orientation[:, None, :1], orientation[:, None, 1:]
    world = np.zeros((len(body), 3, 3))
    world[:, 0, 2], world[:, 1], world[:, 2, :2] = 1.0, body[:, 13:16], heading
    twist = 2 * np.cross(world, axis)
    felt = world + scalar * twist + np.cross(twist, axis)  # up, velocity and heading
    return np.column_stack([body[:, 0], body[:, 5:13], body[:, 16:], felt.reshape(-1, 9)])

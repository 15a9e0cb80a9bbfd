"""The half-cheetah tasks of MACAW (Mitchell et al., 2021)."""

from collections.abc import Sequence

import numpy as np

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.physics import Simulator, load_model


class CheetahDir(Environment):
    """Run in one direction: reward = direction * velocity - 0.05 |action|^2.

    An observation is the 8 positions without x, the 9 velocities, and the torso's three
    world coordinates. Episodes end only at the time limit.
    """

    observation_size = 20
    action_size = 6
    horizon = 200

    def __init__(self, direction: float) -> None:
        self.direction = direction
        model = load_model("half_cheetah.xml", legacy_inertia=True)
        self.simulator = Simulator(model, frame_skip=5)
        self._timestep = model.opt.timestep
        self._torso_height = model.body("torso").pos[2]

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        qpos = np.array([stream.uniform(-0.1, 0.1, 9) for stream in streams])
        qvel = np.array([stream.normal(0.0, 0.1, 9) for stream in streams])
        return self.simulator.states(self.simulator.model.qpos0 + qpos, qvel)

    def observe(self, states: Array) -> Array:
        time, qpos, qvel = self.simulator.split(states)
        # MACAW reads the torso's `xpos`, which mj_step leaves one sub-step behind `qpos`.
        torso = qpos[:, :2] - np.minimum(time, self._timestep) * qvel[:, :2]
        observations = np.zeros((len(states), self.observation_size), np.float32)
        observations[:, :8] = qpos[:, 1:]
        observations[:, 8:17] = qvel
        observations[:, 17] = torso[:, 0]
        observations[:, 19] = torso[:, 1] + self._torso_height
        return observations

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        after = self.simulator.step(states, actions)
        velocity = (after[:, 1] - states[:, 1]) / self.simulator.dt
        rewards = self.direction * velocity - 0.05 * np.square(actions).sum(1)
        return after, rewards, np.zeros(len(states), bool)

    def behaviour_inputs(self, observations: Array) -> Array:
        return observations[:, :17]

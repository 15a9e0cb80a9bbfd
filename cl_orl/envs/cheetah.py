"""The half-cheetah tasks of MACAW (Mitchell et al., 2021). They end only at the time limit."""

import numpy as np

from cl_orl.envs.base import Array
from cl_orl.envs.physics import Inertia, Physics, Simulator, load_model
from cl_orl.envs.robot import Robot, effort


class MacawCheetah(Robot):
    """Observes 8 positions without x, 9 velocities, and the torso's three world coordinates."""

    observation_size = 20
    action_size = 6
    horizon = 200
    robot = "MACAW's cheetah"
    can_terminate = False
    rows_per_thread = 10

    def __init__(self, inertia: Inertia) -> None:
        model = load_model("half_cheetah.xml", inertia)
        self.simulator = Simulator(model, frame_skip=5)
        self._timestep = model.opt.timestep
        self._torso_height = model.body("torso").pos[2]

    def observe(self, states: Array) -> Array:
        time, qpos, qvel = self.simulator.split(states)
        # MACAW reads the torso's `xpos`, which mj_step leaves one sub-step behind `qpos`.
        torso = qpos[:, :2] - np.minimum(time, self._timestep) * qvel[:, :2]
        observations = np.zeros((len(states), self.observation_size), np.float32)
        observations[:, :17] = states[:, 2:]
        observations[:, 17] = torso[:, 0]
        observations[:, 19] = torso[:, 1] + self._torso_height
        return observations

    def restore(self, observations: Array) -> Array:
        states = super().restore(observations[:, :17])
        # The torso's height lags too, except right after a reset.
        lag = observations[:, 0] + self._torso_height - observations[:, 19]
        expected = self._timestep * observations[:, 9]
        states[:, 0] = self._timestep * (np.abs(lag - expected) < np.abs(lag) + 1e-6)
        states[:, 1] = observations[:, 17] + states[:, 0] * states[:, 10]
        return states

    def recorded_velocity(
        self, observations: Array, actions: Array, rewards: Array, successors: Array
    ) -> Array:
        return self.velocity(self.restore(observations), self.restore(successors))

    def behaviour_inputs(self, observations: Array) -> Array:
        return observations[:, :17]


class CheetahDir(MacawCheetah):
    """reward = direction * velocity - 0.05 |action|^2"""

    def __init__(self, direction: float, inertia: Inertia = "legacy") -> None:
        super().__init__(inertia)
        self.direction = direction

    def reward(self, velocity: Array, actions: Array) -> Array:
        return self.direction * velocity[:, 0] - 0.05 * effort(actions)


class CheetahVel(MacawCheetah):
    """reward = -|velocity - target| - 0.05 |action|^2"""

    def __init__(self, velocity: float, inertia: Inertia = "legacy") -> None:
        super().__init__(inertia)
        self.target = velocity

    def reward(self, velocity: Array, actions: Array) -> Array:
        return -np.abs(velocity[:, 0] - self.target) - 0.05 * effort(actions)

    def behaviour_inputs(self, observations: Array) -> Array:
        target = np.broadcast_to(self.target, len(observations))
        return np.column_stack([observations[:, :17], target, observations[:, 8] - target])


class CheetahGravity(CheetahDir):
    """A cheetah that always runs forwards, while gravity and friction differ from task to task."""

    def __init__(self, inertia: Inertia = "legacy") -> None:
        super().__init__(1, inertia)
        self.world = np.zeros(2)

    def change(self, physics: Physics) -> None:
        super().change(physics)
        self.world = np.log([physics.gravity, physics.friction])

    def behaviour_inputs(self, observations: Array) -> Array:
        world = np.broadcast_to(self.world, (len(observations), 2))
        return np.column_stack([observations[:, :17], world])

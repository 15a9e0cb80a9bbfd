"""D4RL's planar robots (Fu et al., 2020), as in Gymnasium's v4 models, in either direction."""

from typing import Any, ClassVar

import numpy as np

from cl_orl.envs.base import Array
from cl_orl.envs.physics import Inertia, Simulator, load_model, set_constants
from cl_orl.envs.robot import Robot, effort


class Runner(Robot):
    """reward = direction * v + alive_bonus - effort_cost |action|^2

    With a target `velocity`, -|v - velocity| takes the place of the first term.
    """

    horizon = 1000
    asset: ClassVar[str]
    frame_skip: ClassVar[int]
    alive_bonus: ClassVar[float]
    effort_cost: ClassVar[float]

    def __init__(
        self, direction: float = 1, velocity: float | None = None, inertia: Inertia = "stock"
    ) -> None:
        self.direction, self.speed = direction, velocity
        self.simulator = Simulator(load_model(self.asset, inertia), self.frame_skip)

    def reward(self, velocity: Array, actions: Array) -> Array:
        v = velocity[:, 0]
        progress: Array = self.direction * v if self.speed is None else -np.abs(v - self.speed)
        return progress + self.alive_bonus - self.effort_cost * effort(actions)

    def recorded_velocity(
        self, observations: Array, actions: Array, rewards: Array, successors: Array
    ) -> Array:
        if self.speed is not None:
            return super().recorded_velocity(observations, actions, rewards, successors)
        # The observations have no x, but the reward tells how far it moved.
        progress: Array = rewards - self.alive_bonus + self.effort_cost * effort(actions)
        return progress[:, None] / self.direction


class HalfCheetah(Runner):
    """A planar cheetah that is rewarded for running forwards, and cannot fall."""

    observation_size, action_size = 17, 6
    asset, frame_skip, alive_bonus, effort_cost = "half_cheetah.xml", 5, 0.0, 0.1
    robot, can_terminate = "HalfCheetah", False
    rows_per_thread = 10


class Upright(Runner):
    """A robot that can fall. Its observed velocities are clipped at 10."""

    frame_skip, alive_bonus, effort_cost = 4, 1.0, 0.001

    def start_noise(self, stream: np.random.Generator) -> tuple[Array, Array]:
        qpos, qvel = stream.uniform(-0.005, 0.005, (2, self.simulator.model.nq))
        return qpos, qvel

    def observe(self, states: Array) -> Array:
        observations = super().observe(states)
        velocities = observations[:, -self.simulator.model.nv :]
        velocities.clip(-10.0, 10.0, out=velocities)
        return observations


class Hopper(Upright):
    """A planar robot with one leg. Its episode ends when it falls."""

    observation_size, action_size = 11, 3
    asset, robot = "hopper.xml", "Hopper"

    @staticmethod
    def healthy(observed: Any) -> Any:
        height, angle = observed[:, 0], observed[:, 1]
        return (abs(observed[:, 1:]) < 100).all(1) & (height > 0.7) & (abs(angle) < 0.2)


class Walker2d(Upright):
    """A planar robot with two legs. Its episode ends when it falls."""

    observation_size, action_size = 17, 6
    asset, robot = "walker2d.xml", "Walker2d"

    @staticmethod
    def healthy(observed: Any) -> Any:
        height, angle = observed[:, 0], observed[:, 1]
        return (height > 0.8) & (height < 2.0) & (abs(angle) < 1.0)


class WalkerParams(Walker2d):
    """MACAW's `walker_dir`: always forwards, with a body that differs from task to task."""

    horizon = 200

    def __init__(
        self,
        body_mass: list[float],
        body_inertia: list[float],
        dof_damping: list[float],
        geom_friction: list[float],
        inertia: Inertia = "legacy",
    ) -> None:
        self.direction, self.speed = 1, None
        model = load_model(self.asset, inertia)
        model.opt.timestep = 0.004
        set_constants(
            model,
            body_mass=body_mass,
            body_inertia=body_inertia,
            dof_damping=dof_damping,
            geom_friction=geom_friction,
        )
        self.simulator = Simulator(model, self.frame_skip)
        self.body = np.log(model.body_mass[1:])

    def behaviour_inputs(self, observations: Array) -> Array:
        return np.column_stack([observations, np.broadcast_to(self.body, (len(observations), 7))])

"""Environments that exist only to train behaviour policies."""

import copy
from collections.abc import Sequence

import numpy as np

from cl_orl.envs.ant import body_frame_inputs
from cl_orl.envs.antmaze import maze_simulator
from cl_orl.envs.base import Array
from cl_orl.envs.locomotion import Hopper
from cl_orl.envs.robot import Robot, effort


def side_by_side(envs: Sequence[Robot]) -> Robot:
    """One environment whose row i behaves as `envs[i]`, so that one policy learns a family."""
    joined = copy.copy(envs[0])
    for name in {"target", "heading", "body", "world"} & vars(joined).keys():
        setattr(joined, name, np.array([getattr(env, name) for env in envs]))
    if {"body", "world"} & vars(joined).keys():
        joined.simulator = copy.copy(joined.simulator)
        models = [env.simulator.model for env in envs]
        joined.simulator.models = lambda count: models
    return joined


class BouncingHopper(Hopper):
    """A backward hopper that is also paid for its vertical speed, or it would only shuffle."""

    alive_bonus = 0.7
    bounce = 1.0
    """The weight of that speed. Training lowers it to zero."""
    seconds_per_step = 0.008

    def __init__(self) -> None:
        super().__init__(direction=-1)

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        after, rewards, fallen = super().step(states, actions)
        speed = np.abs(after[:, 2] - states[:, 2]) / self.seconds_per_step
        return after, rewards + self.bounce * speed, fallen


class Steering(Robot):
    """The maze's ant on open ground, paid for following a heading that keeps changing.

    A state's last column is the heading's angle, and an observation ends with its direction.
    """

    observation_size, action_size, horizon = 29, 8, 300
    hidden_positions = 2
    top_speed = 1.5  # A faster ant flips over, and cannot get up again.

    def __init__(self) -> None:
        self.simulator = maze_simulator(np.zeros((0, 2)), "stock")
        self._turns = np.random.default_rng(0)

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        return np.column_stack([super().reset(streams), [s.uniform(0, 2 * np.pi) for s in streams]])

    def observe(self, states: Array) -> Array:
        angle = states[:, -1]
        return np.column_stack([super().observe(states), np.cos(angle), np.sin(angle)])

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        after, angle = self.simulator.step(states, actions), states[:, -1]
        wanted = self.top_speed * np.column_stack([np.cos(angle), np.sin(angle)])
        miss = np.linalg.norm(self.velocity(states, after) - wanted, axis=1)
        rewards = 1.0 + self.top_speed - miss - 0.02 * effort(actions)
        turn = (self._turns.random(len(angle)) < 1 / 40) * self._turns.normal(0, 1.5, len(angle))
        upright = 1 - 2 * np.square(after[:, 5:7]).sum(1)
        return np.column_stack([after, angle + turn]), rewards, upright < 0.3

    def behaviour_inputs(self, observations: Array) -> Array:
        return body_frame_inputs(observations[:, :27], observations[:, 27:])

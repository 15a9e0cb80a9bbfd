"""Steering a walking ant through a maze, from one cell's centre to the next."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cl_orl.envs.ant import body_frame_inputs
from cl_orl.envs.antmaze import AntMaze, cell_centres, cell_of
from cl_orl.envs.base import Array
from cl_orl.envs.rollouts import Moment

_MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
_NEAR = 1.2
"""A waypoint counts as reached within this distance."""


class Style(NamedTuple):
    """How carelessly the planner drives, which sets the quality of its data."""

    wrong_turns: float
    """The share of waypoints that are a random neighbouring cell."""
    noise: float
    """Added to the standard deviation of each action."""


STYLES = {"expert": Style(0.0, 0.0), "medium": Style(0.6, 0.6), "random": Style(1.0, 0.3)}


class Planner:
    """A policy for one batch of episodes. `gait` turns a heading into actions."""

    def __init__(
        self,
        env: AntMaze,
        gait: Callable[[Array, np.random.Generator, float], Array],
        style: Style,
        stream: np.random.Generator,
    ) -> None:
        self._free, self._gait, self._style, self._stream = env.cells != "#", gait, style, stream
        self._distances = _distances(self._free, cell_of(env.goal))
        self._waypoints: dict[int, Array] = {}

    def __call__(self, now: Moment) -> Array:
        positions, goals = now.observations[:, :2], now.states[:, -2:]
        rows = zip(now.episodes, positions, goals, strict=True)
        heading = np.array([self._waypoint(*row) for row in rows]) - positions
        heading /= np.linalg.norm(heading, axis=1, keepdims=True) + 1e-9
        inputs = body_frame_inputs(now.observations[:, 2:], heading)
        return self._gait(inputs, self._stream, self._style.noise)

    def _waypoint(self, episode: int, position: Array, goal: Array) -> Array:
        waypoint = self._waypoints.get(episode)
        if waypoint is None or (
            np.hypot(*(waypoint - position)) < _NEAR and not np.array_equal(waypoint, goal)
        ):
            waypoint = self._waypoints[episode] = self._next(cell_of(position), goal)
        return waypoint

    def _next(self, cell: Array, goal: Array) -> Array:
        neighbours = [near for near in cell + _MOVES if self._free[tuple(near)]]
        if self._stream.random() < self._style.wrong_turns:
            chosen = neighbours[self._stream.integers(len(neighbours))]
            return cell_centres(chosen) + self._stream.uniform(-0.8, 0.8, 2)
        if self._distances[tuple(cell)] <= 1:
            return goal
        return cell_centres(min(neighbours, key=lambda near: self._distances[tuple(near)]))


def _distances(free: Array, target: Array) -> Array:
    """How many moves each cell is from `target`."""
    distances = np.full(free.shape, np.inf)
    distances[tuple(target)] = 0
    queue = deque([target])
    while queue:
        cell = queue.popleft()
        for near in cell + _MOVES:
            if free[tuple(near)] and np.isinf(distances[tuple(near)]):
                distances[tuple(near)] = distances[tuple(cell)] + 1
                queue.append(near)
    return distances

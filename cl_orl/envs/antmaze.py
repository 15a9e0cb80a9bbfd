"""D4RL's antmaze (Fu et al., 2020), with D4RL's own physics and frame."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import mujoco
import numpy as np

from cl_orl.envs.base import Array, Termination
from cl_orl.envs.physics import Inertia, Physics, Simulator, load_model
from cl_orl.envs.robot import Robot

CELL = 4.0
GOAL_RADIUS = 0.5
_FAR_AWAY = (-1000, -1000)
"""The cell of a wall that only makes up the numbers."""

# Row 0 is at the lowest y. The ant starts in row 1, column 1, whose centre is the origin.
MAZES = {
    "umaze": ("#####", "#...#", "###.#", "#G..#", "#####"),
    "medium": (
        "########",
        "#..##..#",
        "#..#...#",
        "##...###",
        "#..#...#",
        "#.#..#.#",
        "#...#.G#",
        "########",
    ),
    "large": (
        "############",
        "#....#.....#",
        "#.##.#.#.#.#",
        "#......#...#",
        "#.####.###.#",
        "#..#.#.....#",
        "##.#.#.#.###",
        "#..#...#.G.#",
        "############",
    ),
}


def cell_centres(cells: Array) -> Array:
    """The (x, y) of each (row, column)."""
    return CELL * (cells[..., ::-1] - 1.0)


def cell_of(position: Array) -> Array:
    """The (row, column) of an (x, y)."""
    cell: Array = np.round(position[::-1] / CELL).astype(int) + 1
    return cell


def maze_simulator(walls: Array, inertia: Inertia) -> Simulator:
    """D4RL's weak ant, among walls at these cells."""

    def edit(spec: mujoco.MjSpec) -> None:
        spec.option.timestep = 0.02
        for x, y in cell_centres(walls):
            size = [CELL / 2, CELL / 2, 1.0]
            wall = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=[x, y, 1], size=size)
            wall.conaffinity = 1
        for geom in spec.geoms:
            geom.solimp[:3] = 0.8, 0.8, 0.01
        for motor in spec.actuators:
            motor.gear[0] = 30.0

    return Simulator(load_model("ant.xml", inertia, edit), frame_skip=5)


class MazeSimulator(Simulator):
    """Steps each ant among only the four cells around the corner that it is nearest to.

    Any other wall is at least 2 m from its torso, and its legs reach 1.2 m, so the steps are those
    of the whole maze, which is `model`. They take a third less time.
    """

    def __init__(self, walls: Array, inertia: Inertia) -> None:
        whole = maze_simulator(walls, inertia)
        super().__init__(whole.model, whole.frame_skip)
        self._walls, self._inertia = set(map(tuple, walls.tolist())), inertia
        self._physics = Physics()

    def change(self, physics: Physics) -> None:
        super().change(physics)
        self._physics = physics

    def models(self, states: Array) -> list[mujoco.MjModel]:
        # The row and the column of the first of the four cells.
        first_cells = np.floor(states[:, 2:0:-1] / CELL) + 1
        return [self._around(row, column) for row, column in first_cells.tolist()]

    def _around(self, row: float, column: float) -> mujoco.MjModel:
        cells = ((row, column), (row, column + 1), (row + 1, column), (row + 1, column + 1))
        walls = tuple(x if x in self._walls else _FAR_AWAY for x in cells)
        return _among(walls, self._inertia, self._physics)


@lru_cache(maxsize=256)
def _among(
    walls: tuple[tuple[float, float], ...], inertia: Inertia, physics: Physics
) -> mujoco.MjModel:
    model = maze_simulator(np.array(walls), inertia).model
    physics.apply_to(model)
    return model


class AntMaze(Robot):
    """Reward 1, and the end, within 0.5 of the goal. An observation starts with x and y.

    Without a `goal`, each episode draws one near the maze's goal cell, as D4RL's v2 does. It
    is kept in the state's last two columns.
    """

    observation_size, action_size = 29, 8
    horizon, is_maze = 1000, True
    robot, hidden_positions = "the maze's ant", 0

    def __init__(
        self,
        maze: Literal["umaze", "medium", "large"],
        goal: tuple[float, float] | None = None,
        inertia: Inertia = "stock",
    ) -> None:
        self.cells = np.array([list(row) for row in MAZES[maze]])
        self.horizon = 700 if maze == "umaze" else 1000
        self._pinned = goal is not None
        # The middle of where goals fall.
        self.goal = cell_centres(np.argwhere(self.cells == "G")[0]) + 0.75
        self.goal = self.goal if goal is None else np.array(goal, float)
        row, column = cell_of(self.goal).clip(0, np.array(self.cells.shape) - 1)
        if self.cells[row, column] == "#":
            raise ValueError(f"the goal {self.goal.tolist()} is in a wall, or outside the maze")
        self.simulator = MazeSimulator(np.argwhere(self.cells == "#"), inertia)

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        states = super().reset(streams)
        noise = np.array([s.uniform(0, 1, 2) + s.uniform(0, 0.5, 2) - 0.75 for s in streams])
        return np.column_stack([states, self.goal + (not self._pinned) * noise])

    def restore(self, observations: Array) -> Array:
        goals = np.broadcast_to(self.goal, (len(observations), 2))
        return np.column_stack([super().restore(observations), goals])

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        after, goals = self.simulator.step(states, actions), states[:, -2:]
        arrived = at_goal(after[:, 1:3], goals)
        return np.column_stack([after, goals]), arrived.astype(float), arrived

    @property
    def termination(self) -> Termination | None:
        x, y = self.goal.tolist()

        def arrived(seen: Any) -> Any:
            return (seen[:, 0] - x) ** 2 + (seen[:, 1] - y) ** 2 <= GOAL_RADIUS**2

        return arrived if self._pinned else None


def at_goal(positions: Array, goals: Array) -> Array:
    near: Array = np.linalg.norm(positions - goals, axis=1) <= GOAL_RADIUS
    return near

"""Pictures of a task's states."""

import copy
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from importlib import import_module
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium.error import DependencyNotInstalled

from cl_orl.envs.antmaze import CELL, GOAL_RADIUS, AntMaze, cell_centres
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.from_gymnasium import GymnasiumTask
from cl_orl.envs.opengl import working_backend
from cl_orl.envs.robot import Robot
from cl_orl.envs.sawyer import Sawyer
from cl_orl.errors import UsageError

_WIDTH, _HEIGHT = 640, 480
_WALL_COLOUR, _MAZE_FLOOR_COLOUR = (0.2, 0.3, 0.4, 1.0), (0.05, 0.05, 0.05, 1.0)
_GOAL_COLOUR = np.array([0.9, 0.1, 0.1, 1.0], np.float32)


class Camera(NamedTuple):
    """What films a task's episodes."""

    env: Environment
    """The task, as it must be played to be seen."""
    picture: Callable[[Any], Array]
    """[height, width, 3] bytes, of one of its states."""
    steps_per_second: float


def camera(env: Environment) -> AbstractContextManager[Camera]:
    if isinstance(env, GymnasiumTask):
        return _gymnasium_camera(env)
    if isinstance(env, Sawyer):
        return _sawyer_camera(env)
    assert isinstance(env, Robot)
    return _robot_camera(env)


@contextmanager
def _robot_camera(robot: Robot) -> Iterator[Camera]:
    model = _dressed(robot)
    data = mujoco.MjData(model)
    with _renderer(model, _view(robot, model)) as render:

        def picture(state: Array) -> Array:
            data.qpos = robot.simulator.split(state[None])[1][0]
            return render(data, state[-2:] if isinstance(robot, AntMaze) else None)

        yield Camera(robot, picture, 1 / robot.simulator.dt)


@contextmanager
def _sawyer_camera(sawyer: Sawyer) -> Iterator[Camera]:
    model, view = sawyer.copy_of_model(), mujoco.MjvCamera()
    data = mujoco.MjData(model)
    view.lookat, view.distance, view.azimuth, view.elevation = (0.0, 0.62, 0.1), 1.3, -130, -30
    with _renderer(model, view) as render:

        def picture(episode: Any) -> Array:
            episode.put_into(model, data)
            return render(data, None)

        yield Camera(sawyer, picture, 1 / sawyer.seconds_per_step)


@contextmanager
def _renderer(
    model: mujoco.MjModel, view: mujoco.MjvCamera
) -> Iterator[Callable[[mujoco.MjData, Array | None], Array]]:
    """Yields what draws the model in the state of some data, and any goal on its floor."""
    model.vis.quality.shadowsize = model.vis.quality.offsamples = 0  # Slow without a GPU.
    model.vis.global_.offwidth, model.vis.global_.offheight = _WIDTH, _HEIGHT
    scene, options = mujoco.MjvScene(model, 1000), mujoco.MjvOption()
    frame = mujoco.MjrRect(0, 0, _WIDTH, _HEIGHT)
    # `mujoco.Renderer` would use the backend that was chosen when `mujoco` was imported.
    opengl = import_module(f"mujoco.{working_backend()}").GLContext(_WIDTH, _HEIGHT)
    opengl.make_current()
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)

    def render(data: mujoco.MjData, goal: Array | None) -> Array:
        mujoco.mj_forward(model, data)
        mujoco.mjv_updateScene(model, data, options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        if goal is not None:
            _mark_goal(scene, goal)
        pixels = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
        mujoco.mjr_render(frame, scene, context)
        mujoco.mjr_readPixels(pixels, None, frame, context)
        return pixels[::-1]

    try:
        yield render
    finally:
        context.free()
        opengl.free()


def _dressed(robot: Robot) -> mujoco.MjModel:
    """A copy of its model, on an endless floor whose one-metre squares show the speed."""
    model = copy.copy(robot.simulator.model)
    floor = model.geom("floor")
    floor.size[:2], model.mat_texrepeat[floor.matid], model.mat_texuniform[floor.matid] = 0, 1, 1
    if isinstance(robot, AntMaze):  # From that far, squares would hide the ant.
        floor.matid, floor.rgba = -1, _MAZE_FLOOR_COLOUR
        model.geom_rgba[model.geom_type == mujoco.mjtGeom.mjGEOM_BOX] = _WALL_COLOUR
    return model


def _view(robot: Robot, model: mujoco.MjModel) -> mujoco.MjvCamera:
    """A maze whole and from above. Any other robot from its own camera, which follows it."""
    view = mujoco.MjvCamera()
    if isinstance(robot, AntMaze):
        rows, columns = robot.cells.shape
        view.lookat[:2] = cell_centres(np.array([rows - 1, columns - 1]) / 2)
        view.distance = 1.25 * CELL * max(rows, columns * _HEIGHT / _WIDTH)
        view.azimuth, view.elevation = 90, -90
    else:
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera("track").id
    return view


def _mark_goal(scene: mujoco.MjvScene, goal: Array) -> None:
    size, place = np.array([GOAL_RADIUS, GOAL_RADIUS, 0.01]), np.append(goal, 0.02)
    disc, upright = mujoco.mjtGeom.mjGEOM_CYLINDER, np.eye(3).ravel()
    mujoco.mjv_initGeom(scene.geoms[scene.ngeom], disc, size, place, upright, _GOAL_COLOUR)
    scene.ngeom += 1


@contextmanager
def _gymnasium_camera(task: GymnasiumTask) -> Iterator[Camera]:
    if "rgb_array" not in task.metadata.get("render_modes", ()):
        raise UsageError(f"{task.robot} has no render mode rgb_array. Leave out the video.")
    variables = {"SDL_VIDEODRIVER": "dummy"}  # pygame then looks for no screen.
    if "depth_array" in task.metadata["render_modes"]:  # Only MuJoCo's tasks need OpenGL.
        variables["MUJOCO_GL"] = working_backend()
    drawn = set()

    def picture(episode: Any) -> Array:
        drawn.add(episode.env)
        try:
            return np.asarray(episode.env.render())
        except DependencyNotInstalled as error:
            raise UsageError(f"Cannot draw {task.robot}: {error}") from error

    with _environment(variables), redirect_stdout(sys.stderr):  # pygame prints a greeting.
        visible = GymnasiumTask(task.robot, task.kwargs | {"render_mode": "rgb_array"})
        visible.scores_success = task.scores_success
        try:
            yield Camera(visible, picture, task.metadata.get("render_fps", 30))
        finally:
            for env in drawn:
                env.close()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)

"""Listing the geoms that can touch changes no step."""

import mujoco
import numpy as np
import pytest

from cl_orl.envs.antmaze import cell_centres
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.physics import Simulator
from cl_orl.envs.rollouts import start_streams


def searching(name, changes, monkeypatch):
    """A simulator of the task's whole model, in which MuJoCo finds the contacts by itself."""
    with monkeypatch.context() as patch:
        patch.setattr("cl_orl.envs.physics.list_pairs", lambda spec: None)
        own = FamilyTask.parse(name, changes).env.simulator
    assert own.model.npair == 0
    return Simulator(own.model, own.frame_skip)


def assert_same_steps(ours, theirs, states, steps):
    stream = np.random.default_rng(0)
    for _ in range(steps):
        actions = stream.uniform(-1, 1, (len(states), ours.model.nu))
        after = ours.step(states, actions)
        assert np.array_equal(after, theirs.step(states, actions))
        states = after


@pytest.mark.parametrize("inertia", ["stock", "legacy"])
@pytest.mark.parametrize(
    "name", ["cheetah_dir:0", "ant_dir:0", "walker_dir:0", "walker_dir:7", "walker2d:0", "hopper:0"]
)
def test_a_robot_moves_as_it_does_when_mujoco_searches(name, inertia, monkeypatch):
    env = FamilyTask.parse(name, changes := {"inertia": inertia}).env
    starts = env.reset(start_streams([0], range(3)))
    assert_same_steps(env.simulator, searching(name, changes, monkeypatch), starts, 100)


@pytest.mark.parametrize("name", ["antmaze:0", "antmaze:2"])
def test_an_ant_meets_every_wall_of_the_whole_maze(name, monkeypatch):
    env, whole = FamilyTask.parse(name).env, searching(name, {}, monkeypatch)
    stream, free = np.random.default_rng(0), np.argwhere(env.cells != "#")
    starts = env.reset(start_streams([0], range(150)))
    starts[:, 1:3] = cell_centres(stream.choice(free, 150)) + stream.uniform(-1.7, 1.7, (150, 2))
    data, at_a_wall = mujoco.MjData(whole.model), 0
    for qpos in whole.split(starts)[1]:
        data.qpos = qpos
        mujoco.mj_forward(whole.model, data)
        at_a_wall += mujoco.mjtGeom.mjGEOM_BOX.value in whole.model.geom_type[data.contact.geom]
    assert at_a_wall > 30
    assert_same_steps(env.simulator, whole, starts, 10)

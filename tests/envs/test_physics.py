"""The parameters `gravity`, `mass` and `friction`, against mechanics."""

import mujoco
import numpy as np
import pytest

from cl_orl import UsageError
from cl_orl.envs.families import FAMILIES, FamilyTask
from cl_orl.envs.physics import Simulator
from cl_orl.envs.rollouts import start_streams
from tests.helpers import needs_metaworld

ROBOTS = sorted(set(FAMILIES) - {"metaworld"})


def robot(family, **changes):
    return FamilyTask.parse(f"{family}:0", changes).env


@pytest.mark.parametrize("family", ROBOTS)
def test_a_robot_falls_at_its_gravity_whatever_its_mass(family):
    simulator = robot(family, gravity=0.5, mass=3).simulator
    model, data = simulator.model, mujoco.MjData(simulator.model)
    data.qpos[2 if model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE else 1] += 5
    start = simulator.states(data.qpos[None], data.qvel[None])
    _, qpos, qvel = simulator.split(simulator.step(start, np.zeros((1, model.nu))))
    data.qpos, data.qvel = qpos[0], qvel[0]
    mujoco.mj_forward(model, data)
    mujoco.mj_subtreeVel(model, data)
    assert data.subtree_linvel[1, 2] == pytest.approx(-0.5 * 9.81 * simulator.dt, rel=0.02)
    usual = robot(family).simulator.model
    assert mujoco.mj_getTotalmass(model) == pytest.approx(3 * mujoco.mj_getTotalmass(usual))


@pytest.mark.parametrize("friction", [0.1, 0.3])
def test_a_sliding_cheetah_slows_by_mu_g(friction):
    env = robot("halfcheetah", friction=friction)
    states, idle = env.reset(start_streams([0], range(1))), np.zeros((1, 6))
    forwards = 1 + env.simulator.model.nq
    for step in range(70):
        states[:, forwards] += 4 * (step == 30)  # It has come to rest, and is pushed to 4 m/s.
        states = env.step(states, idle)[0]
    seconds, mu = 40 * env.simulator.dt, 0.4 * friction
    assert 4 - states[0, forwards] == pytest.approx(mu * 9.81 * seconds, rel=0.1)


def test_a_maze_s_nearby_walls_have_the_physics_of_the_whole():
    maze = robot("antmaze", gravity=2, mass=0.5, friction=0.3)
    whole = Simulator(maze.simulator.model, maze.simulator.frame_skip)
    states, actions = maze.reset(start_streams([0], range(2))), np.full((2, 8), 0.5)
    for _ in range(10):
        after = maze.step(states, actions)[0]
        np.testing.assert_array_equal(after[:, :-2], whole.step(states, actions))
        states = after


@needs_metaworld
def test_the_sawyer_s_hand_sags_further_under_more_gravity():
    usual, heavy = (robot("metaworld", gravity=gravity) for gravity in (1, 2))
    starts = [env.observe(env.reset(start_streams([0], range(1)))) for env in (usual, heavy)]
    assert starts[1][0, 2] < starts[0][0, 2] - 1e-3


@pytest.mark.parametrize("value", [9.81, -9.81, 0])
def test_an_acceleration_is_not_taken_for_a_multiple(value):
    with pytest.raises(UsageError, match="gravity: it multiplies the usual value"):
        robot("hopper", gravity=value)


def test_only_another_value_makes_another_task():
    def is_changed(name, **changes):
        return FamilyTask.parse(name, changes).is_changed

    assert not is_changed("hopper:0", mass=1)
    assert not is_changed("cheetah_gravity:1", gravity=0.3)
    assert is_changed("hopper:0", mass=2)
    assert is_changed("cheetah_gravity:1", gravity=1)

import mujoco
import numpy as np
import pytest

from cl_orl.envs.families import FamilyTask
from cl_orl.envs.physics import load_model
from cl_orl.envs.rollouts import episode_returns, play, start_streams


@pytest.mark.parametrize(("number", "direction"), [(0, 1), (1, -1)])
def test_it_agrees_with_plain_mujoco_stepping(number, direction):
    env = FamilyTask("cheetah_dir", number).env
    model = env.simulator.model
    data = mujoco.MjData(model)
    states = env.reset(start_streams([0], range(1)))
    data.qpos, data.qvel = states[0, 1:10], states[0, 10:]
    mujoco.mj_forward(model, data)
    for action in np.random.default_rng(0).uniform(-1, 1, (30, 6)):
        expected = np.concatenate([data.qpos[1:], data.qvel, data.body("torso").xpos])
        np.testing.assert_allclose(env.observe(states)[0], expected, atol=1e-5)
        x, data.ctrl = data.qpos[0], action
        mujoco.mj_step(model, data, 5)
        states, rewards, terminals = env.step(states, action[None])
        velocity = (data.qpos[0] - x) / 0.05
        assert rewards[0] == pytest.approx(direction * velocity - 0.05 * action @ action, abs=1e-5)
        assert not terminals[0]


def test_legacy_inertia_gives_the_old_torso_mass():
    masses = [
        load_model("half_cheetah.xml", inertia).body("torso").mass[0]
        for inertia in ("stock", "legacy")
    ]
    assert masses == pytest.approx([6.25, 6.36], abs=0.005)


def test_an_episode_does_not_depend_on_the_others_in_its_batch():
    env = FamilyTask("cheetah_dir", 0).env

    def policy(now):
        return np.sin(now.observations[:, :6] * 5)

    together = episode_returns(env, policy, start_streams([7], range(4)))
    alone = episode_returns(env, policy, start_streams([7], range(2, 3)))
    assert together[2] == alone[0]
    assert len(set(together)) == 4


def test_actions_are_clipped_before_they_are_charged_for():
    env = FamilyTask("cheetah_dir", 0).env
    wild, bounded = (
        list(play(env, lambda _, a=a: np.full((1, 6), a), start_streams([0], range(1))))
        for a in (9.0, 1.0)
    )
    assert len(wild) == 200
    assert [step.rewards for step in wild] == [step.rewards for step in bounded]

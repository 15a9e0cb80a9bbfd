import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import cl_orl.gym  # noqa: F401
from cl_orl.envs.ant import body_frame_inputs
from cl_orl.envs.behaviour import behaviours, mean_return
from cl_orl.envs.families import FAMILIES, FamilyTask, family_file
from cl_orl.envs.rollouts import episode_returns, play, start_streams
from cl_orl.files import FAMILY_FOLDER
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence_file import built_in_sequences
from tests.helpers import needs_metaworld

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.mark.parametrize(
    ("task", "reference", "options", "reward_tolerance"),
    [
        (FamilyTask("hopper", 0), "Hopper-v4", {}, 1e-5),
        (FamilyTask("walker2d", 0), "Walker2d-v4", {}, 1e-5),
        (FamilyTask("halfcheetah", 0), "HalfCheetah-v4", {}, 1e-5),
        # Gymnasium's ant measures its speed at the last stage of RK4, and not at the step's end.
        (FamilyTask("ant", 0), "Ant-v4", {}, 0.1),
    ],
)
def test_every_step_agrees_with_gymnasium(task, reference, options, reward_tolerance):
    ours, theirs = task.env, gymnasium.make(reference, **options).unwrapped
    stream, falls = np.random.default_rng(0), 0
    theirs.reset(seed=0)
    for _ in range(150):
        states = ours.simulator.states(theirs.data.qpos[None], theirs.data.qvel[None])
        action = stream.uniform(-1, 1, ours.action_size)
        mujoco.mj_forward(theirs.model, theirs.data)
        expected, reward, over, _, _ = theirs.step(action)
        states, rewards, ended = ours.step(states, action[None])
        np.testing.assert_allclose(ours.observe(states)[0, : len(expected)], expected, atol=1e-3)
        assert rewards[0] == pytest.approx(reward, abs=reward_tolerance)
        assert ended[0] == over
        if over:
            falls += 1
            theirs.reset()
    assert (falls > 0) == ours.can_terminate


def test_ant_dir_pays_for_its_heading_and_charges_for_contacts():
    ours = FamilyTask("ant_dir", 10, {"inertia": "stock"}).env
    theirs, costs = gymnasium.make("Ant-v5", terminate_when_unhealthy=False).unwrapped, []
    theirs.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-0.5, 0.5, (30, 8)):
        states = ours.simulator.states(theirs.data.qpos[None], theirs.data.qvel[None])
        info = theirs.step(action)[4]
        moved = (theirs.data.qpos[:2] - states[0, 1:3]) / 0.05
        expected = moved @ [np.cos(5.4289), np.sin(5.4289)] + 1 + info["reward_ctrl"]
        costs.append(info["reward_contact"])
        assert ours.step(states, action[None])[1][0] == pytest.approx(
            expected + costs[-1], abs=1e-5
        )
    assert min(costs) < -1e-3


@pytest.mark.parametrize("family", ["hopper", "halfcheetah", "walker2d"])
def test_backwards_negates_only_the_velocity_and_starts_alike_every_time(family):
    forwards, backwards = (FamilyTask(family, number).env for number in (0, 1))
    for _ in range(3):
        states = backwards.reset(start_streams([0], range(2)))
        assert np.array_equal(states, forwards.reset(start_streams([0], range(2))))
    actions = np.full((2, forwards.action_size), 0.5)
    (after, ahead, _), (_, behind, _) = (env.step(states, actions) for env in (forwards, backwards))
    assert ahead - behind == pytest.approx(2 * (after - states)[:, 1] / forwards.simulator.dt)


def test_the_walker_has_d4rl_s_unequal_feet_and_macaw_s_its_own_clock():
    model = FamilyTask("walker2d", 0).env.simulator.model
    assert [model.geom(f).friction[0] for f in ("foot_geom", "foot_left_geom")] == [0.9, 1.9]
    bodies = [FamilyTask("walker_dir", number).env.simulator for number in (0, 1)]
    assert bodies[0].dt == 0.016
    assert not np.allclose(*(body.model.body_mass for body in bodies))


@pytest.mark.parametrize(
    ("number", "corner", "walls", "horizon"),
    [(0, (0, 8), 18, 700), (1, (20, 20), 38, 1000), (2, (32, 24), 62, 1000)],
)
def test_mazes_have_d4rl_s_frame_physics_and_seeded_goals(number, corner, walls, horizon):
    env = FamilyTask("antmaze", number).env
    model = env.simulator.model
    boxes = model.geom_type == mujoco.mjtGeom.mjGEOM_BOX
    assert (boxes.sum(), env.horizon, env.simulator.dt) == (walls, horizon, 0.1)
    assert (model.geom_size[boxes] == [2, 2, 1]).all()
    assert (model.actuator_gear[:, 0] == 30).all()
    assert (model.geom_solimp[:, :3] == [0.8, 0.8, 0.01]).all()
    states, again = (env.reset(start_streams([3], range(200))) for _ in range(2))
    assert np.array_equal(states, again)
    offsets = states[:, -2:] - corner
    assert 0 < offsets.min() < 0.2 < 1.3 < offsets.max() < 1.5


def test_walls_stop_the_ant():
    task = FamilyTask("antmaze", 0)
    (planner,) = behaviours(task, "expert")
    policy = planner(np.random.default_rng(0))
    policy._waypoint = lambda *row: np.array([0.0, 8.0])  # straight through the wall
    steps = list(play(task.env, policy, start_streams([0], range(1))))
    assert 1 < max(step.observations[0, 1] for step in steps[:60]) < 2


def test_body_frame_inputs_do_not_change_when_ant_and_heading_turn_together():
    body, heading = np.random.default_rng(0).normal(size=(1, 27)), np.array([0.6, 0.8])
    turned, quarter = body.copy(), np.array([[0, -1], [1, 0]])
    mujoco.mju_mulQuat(turned[0, 1:5], np.array([1, 0, 0, 1.0]) / 2**0.5, body[0, 1:5])
    turned[0, 13:15] = quarter @ body[0, 13:15]
    np.testing.assert_allclose(
        body_frame_inputs(turned, quarter @ heading), body_frame_inputs(body, heading), atol=1e-9
    )


@pytest.mark.parametrize(
    "family", [pytest.param(x, marks=[needs_metaworld] * (x == "metaworld")) for x in FAMILIES]
)
def test_each_family_is_a_gymnasium_environment_with_the_same_steps(family):
    number = len(family_file(family, "tasks")) - 1
    env, own = gymnasium.make(f"cl_orl/{family}-v0", task=number), FamilyTask(family, number).env
    check_env(env.unwrapped, skip_render_check=True)
    action, ours = np.full(own.action_size, 0.3, np.float32), []
    for step in play(own, lambda now: action[None], [np.random.default_rng(4)]):
        ours.append((step.next_observations[0].tolist(), step.rewards[0], step.terminals[0]))
    env.reset(seed=4)
    theirs = [env.step(action) for _ in ours]
    assert [(seen.tolist(), reward, over) for seen, reward, over, _, _ in theirs] == ours
    assert [over or cut for _, _, over, cut, _ in theirs].index(True) == len(ours) - 1


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"ant", "metaworld"}))
def test_the_shipped_policies_earn_their_reference_returns(family):
    task = FamilyTask(family, min(1, len(family_file(family, "tasks")) - 1))
    for quality in ("medium", "expert"):
        policy = behaviours(task, quality)[0](np.random.default_rng(5))
        returns = episode_returns(task.env, policy, start_streams([5], range(8)))
        slack = returns.std() + 0.3 * (task.references["expert"] - task.references["random"])
        assert returns.mean() == pytest.approx(task.references[quality], abs=slack)


def test_the_references_are_of_real_experts_and_of_medium_policies_halfway():
    def experts(family):
        return [row["expert"] for row in family_file(family, "returns")]

    assert experts("cheetah_dir")[0] >= 900
    assert experts("cheetah_dir")[1] >= 1300
    assert experts("hopper")[0] >= 2500
    assert experts("walker2d")[0] >= 3500
    assert experts("halfcheetah")[0] >= 4000
    assert min(experts("cheetah_vel")) > -80
    assert min(experts("ant_dir")) > 600
    assert np.mean(experts("walker_dir")) > 400
    assert min(experts("ant_umaze") + experts("antmaze")[:1]) >= 0.8
    for family in sorted(set(FAMILIES) - {"ant", "antmaze", "ant_umaze", "metaworld"}):
        for row in family_file(family, "returns"):
            assert 0.4 <= (row["medium"] - row["random"]) / (row["expert"] - row["random"]) <= 0.6
    assert sum(path.stat().st_size for path in FAMILY_FOLDER.rglob("*")) < 10e6


@pytest.mark.parametrize("name", built_in_sequences())
def test_every_task_of_a_built_in_sequence_needs_learning(name):
    for entry in make_plan(name).entries:
        task = FamilyTask.parse(entry.task)
        if task.family != "metaworld" and not task.env.is_maze:
            returns = task.references
            zero = max(returns["idle"], returns["random"])
            assert returns["medium"] - zero > 0.25 * (returns["expert"] - zero) > 0


@pytest.mark.parametrize("name", ["cheetah_vel:10", "ant_dir:3", "walker_dir:5", "hopper:2"])
def test_doing_nothing_earns_its_reference_return(name):
    task = FamilyTask.parse(name)
    earned = mean_return(task, behaviours(task, "idle")[0], episodes=8, seed=5)
    span = task.references["expert"] - task.references["idle"]
    assert earned == pytest.approx(task.references["idle"], abs=0.03 * span)

"""Runs on every kind of sequence."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
import torch

from cl_orl import Strategy, UsageError, load_dataset
from cl_orl.data import generation
from cl_orl.envs.ant import AntDir
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.locomotion import Runner, WalkerParams
from cl_orl.strategies.base.memory import Memory
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from cl_orl.tasks.sequence_file import built_in_sequences
from tests.helpers import (
    SEQUENCES,
    columns_of,
    eager_if_short,
    make_columns,
    write_hdf5,
    write_macaw,
    write_minari,
)

pytestmark = eager_if_short

every_robot_short = pytest.mark.horizon(20, AntDir, Runner, WalkerParams)


def sequence(*tasks):
    return {"name": "mine", "tasks": list(tasks)}


def shrunk(name):
    """A built-in sequence with one episode or so of data a task."""
    content = json.loads(built_in_sequences()[name].read_text())
    small = {"transitions": 50}
    if content["tasks"][0]["task"].startswith("metaworld"):
        small = {"transitions": 5, "params": {"horizon": 3}}
    return content | {"tasks": [entry | small for entry in content["tasks"]]}


@pytest.fixture
def pendulum():
    entry = {"env": "Pendulum-v1", "generate": "random", "transitions": 600}
    return prepare(make_plan(sequence(entry)))[0].read()


@every_robot_short
@pytest.mark.parametrize("name", SEQUENCES)
def test_every_built_in_sequence_runs(run, name):
    content = shrunk(name)
    result = run(
        content | {"tasks": content["tasks"][-2:]}, replay="orl", steps=2, set={"eval_episodes": 1}
    )
    assert np.isfinite(result.scores).all()
    assert "(generated data)" in str(result)


@every_robot_short
@pytest.mark.parametrize(
    ("replay", "select"),
    [
        ("oer", None),
        ("generative+mas", None),
        ("bc+packnet", "generate"),
        ("gem", "max_model_mean"),
    ],
)
def test_strategies_and_selectors_keep_padding_at_zero(run, replay, select, monkeypatch):
    added, add = [], Memory.add
    monkeypatch.setattr(Memory, "add", lambda self, rows: (added.append(rows), add(self, rows)))
    model = {} if "generative" in replay else {"select.model_width": 8, "select.model_epochs": 1}
    run(shrunk("mix_random_v0"), replay=replay, select=select, set=model, steps=4, memory=20)
    hopper = added[0]
    assert all(column.isfinite().all() for column in hopper.columns.values())
    assert not hopper.next_observations[:, 11:].any()
    assert not hopper.actions[:, 3:].any()


def test_different_robots_are_normalised_padded_and_masked(run):
    seen = {}

    class Watches(Strategy):
        def end_task(self, task, learner):
            if task.index == 0:
                seen.update(data=task.data, learner=learner.copy())

    result = run(shrunk("mix_random_v0"), replay=Watches)
    data, learner, raw = (
        seen["data"],
        seen["learner"],
        generation.cached(FamilyTask("hopper", 0), "random", 50),
    )
    standard = (raw.observations - raw.observations.mean(0)) / raw.observations.std(0)
    np.testing.assert_allclose(data.observations, np.pad(standard, ((0, 0), (0, 6))), atol=1e-3)
    assert np.array_equal(data.actions, np.pad(raw.actions, ((0, 0), (0, 3))))
    actions = learner.act(data.observations, 0)
    assert not actions[:, 3:].any()
    torch.testing.assert_close(
        learner.action_error(actions, data), (actions - data.actions)[:, :3].square().mean(1)
    )
    # The exported networks have no padding, and give the same actions and values.
    policy = result.policy(0, after=0)
    np.testing.assert_allclose(policy.predict(raw.observations), actions[:, :3], atol=1e-5)
    values = learner.groups()[0].output(data).mean(1)
    np.testing.assert_allclose(
        policy.predict_value(raw.observations, raw.actions), values, atol=1e-5
    )
    # No loss reaches the weights that only the padding touches.
    critic, actor = (group.gradient(data) for group in learner.groups())
    assert not learner.actor.head_block(actor)[:, 0, 3:].any()
    assert not learner.critic.blocks(critic)[0][:, 20:].any()


def test_wider_actions_are_rescaled_both_ways(run):
    env, stream = gymnasium.make("Pendulum-v1"), np.random.default_rng(0)
    columns = make_columns(2000, 3, 1, timeouts=range(199, 2000, 200))
    columns["observations"] = stream.normal(size=(2000, 3))
    columns["actions"] = np.full((2000, 1), 1.5)
    result = run(
        sequence({"env": "Pendulum-v1", "data": columns}),
        steps=600,
        set={"algo.alpha": 0, "algo.actor_learning_rate": 1e-2},
    )
    policy = result.policy(0)
    assert policy.predict(env.reset(seed=0)[0][None])[0, 0] == pytest.approx(1.5, abs=0.05)
    task = prepare(make_plan(sequence({"env": "Pendulum-v1", "data": columns})))[0]
    assert (task.load().actions == 0.75).all()
    states = task.env.reset([stream])
    task.env.step(states, np.array([[0.75]]))
    assert states[0].env.unwrapped.last_u == 1.5


def test_actions_out_of_bounds_are_clipped_and_reported():
    columns = make_columns(10, 11, 3, timeouts=[9], successors=True)
    columns["actions"][4, 1] = -5.08
    (task,) = prepare(make_plan(sequence({"task": "hopper:0", "data": columns})))
    assert task.load().actions.min() == -1
    assert task.provenance["repairs"][0].startswith("1 actions are out of bounds")


def test_rewards_as_a_column_train_the_same_weights(run):
    columns = make_columns(50, timeouts=[49]) | {"rewards": np.arange(50.0)}
    flat, tall = (
        run(sequence({"data": columns | {"rewards": columns["rewards"].reshape(shape)}}))
        for shape in ((50,), (50, 1))
    )
    assert flat.policies == tall.policies


def test_without_a_simulator_or_held_out_rows_a_run_says_that_it_has_no_returns(run, capsys):
    columns = make_columns(50, timeouts=[49])
    tasks = sequence({"data": columns}, {"data": columns | {"actions": 3 * columns["actions"]}})
    result = run(tasks, set={"held_out": 0})
    assert "has no simulator" in capsys.readouterr().err
    assert "has no returns" in str(result)
    assert result.returns == [[None, None]] * 3
    assert set(result.metrics.values()) == {None}
    assert result.policy(1).action_scaler.maximum == pytest.approx(3, abs=0.2)
    assert result.policies[0] != result.policies[1]


@pytest.mark.parametrize(
    ("entry", "warning"),
    [
        ({"task": "cheetah_dir:0"}, None),
        ({"task": "cheetah_dir:1"}, "does not reproduce the data's rewards"),
        (
            {"task": "cheetah_dir:0", "params": {"inertia": "stock"}},
            "does not reproduce the data (",
        ),
    ],
)
def test_a_run_warns_when_its_simulator_does_not_reproduce_its_data(run, capsys, entry, warning):
    columns = columns_of(generation.cached(FamilyTask("cheetah_dir", 0), "medium", 600))
    run(sequence(entry | {"data": columns}))
    errors = capsys.readouterr().err
    assert warning in errors if warning else errors == ""


def test_the_inertia_that_replays_the_data_is_used_and_recorded(run):
    data = generation.cached(FamilyTask("cheetah_dir", 0, {"inertia": "stock"}), "medium", 200)
    (facts,) = run(sequence({"task": "cheetah_dir:0", "data": columns_of(data)})).provenance[
        "datasets"
    ]
    assert facts["environment"]["params"]["inertia"] == "stock"
    assert facts["physics_error"] < 1e-4


def test_gymnasium_arguments_reach_the_simulator_and_the_identity(run, pendulum, capsys):
    entry = {"env": "Pendulum-v1", "data": columns_of(pendulum), "references": [-1200, -200]}
    plain = run(sequence(entry))
    assert capsys.readouterr().err == ""
    assert plain.scores[1][0] == pytest.approx((plain.returns[1][0] + 1200) / 10)
    with pytest.raises(UsageError, match="the environment is not the same"):
        run(sequence(entry | {"env_kwargs": {"g": 5.0}}), out=plain.folder)
    assert "does not reproduce the data" in capsys.readouterr().err


def test_without_references_every_score_is_a_labelled_raw_return(run):
    entries = [{"env": "Pendulum-v1"}, {"task": "cheetah_dir:0"}]
    result = run(sequence(*(entry | {"generate": "random", "transitions": 1} for entry in entries)))
    assert result.scores == result.returns
    assert "Scores are raw returns" in str(result)


def test_d4rl_s_references_put_a_hopper_return_of_1607_at_50():
    write_hdf5("d4rl/hopper_medium-v2.hdf5", make_columns(10, 11, 3, timeouts=[9]))
    assert prepare(make_plan("hopper-medium-v2"))[0].score(1607.01) == pytest.approx(50, abs=0.01)


def edit_metadata(folder, key, change):
    path = folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    metadata[key] = json.dumps(json.loads(metadata["env_spec"]) | change)
    path.write_text(json.dumps(metadata))


def test_a_minari_id_brings_its_environment_and_references(run, pendulum):
    env = gymnasium.make("Pendulum-v1", g=9.0, max_episode_steps=20)
    write_minari("mine/swing-v0", pendulum, env, ref_min_score=-200.0, ref_max_score=0.0)
    result = run("mine/swing-v0")
    assert result.provenance["datasets"][0]["environment"]["env_kwargs"] == {
        "g": 9,
        "max_episode_steps": 20,
    }
    assert result.scores[1][0] == pytest.approx(100 + result.returns[1][0] / 2)


def test_a_minari_wrapper_is_named_and_an_explicit_environment_overrides_it(run, pendulum):
    folder = write_minari("mine/swing-v0", pendulum, gymnasium.make("Pendulum-v1"))
    wrapper = {"name": "Delay", "entry_point": "theirs:Delay", "kwargs": None}
    edit_metadata(folder, "env_spec", {"additional_wrappers": [wrapper]})
    with pytest.raises(UsageError, match=r'wrapper Delay.*"env"'):
        run("mine/swing-v0")
    assert run(sequence({"data": "mine/swing-v0", "env": "Pendulum-v1"})).returns[1][0] < 0


def test_a_minari_spec_imports_nothing_and_other_walls_are_warned_about(
    run, pendulum, tmp_path, monkeypatch, capsys
):
    (tmp_path / "theirs.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    folder = write_minari("mine/maze-v0", pendulum, gymnasium.make("Pendulum-v1"))
    spec = {"id": "theirs:Maze-v0", "entry_point": "theirs:Maze"}
    edit_metadata(folder, "env_spec", spec | {"kwargs": {"maze_map": [[1, 0, 0]]}})
    edit_metadata(folder, "eval_env_spec", {"kwargs": {"maze_map": [["r", "g", 1]]}})
    assert run("mine/maze-v0").returns[1] == [None]
    assert "other walls" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def macaw(tmp_path):
    """A folder as MACAW's download unpacks, whose task 1 has another speed than the built-in."""
    folder = tmp_path / "download" / "macaw_offline_data" / "cheetah_vel"
    data = generation.cached(FamilyTask("cheetah_vel", 1, {"velocity": 2.0}), "medium", 600)
    write_macaw(folder / "buffers_cheetah_vel_train_1_sub_task_0.hdf5", data)
    (folder / "env_cheetah_vel_train_task1.pkl").write_bytes(
        pickle.dumps([{"velocity": np.float64(2)}], 3)
    )
    return data


def test_a_macaw_folder_gives_official_data_whose_quality_is_a_third(run, macaw):
    result = run("cheetah_vel_expert", tasks=[1], data_dir="download")
    (facts,) = result.provenance["datasets"]
    assert (facts["origin"], facts["environment"]["params"]["velocity"]) == ("official", 2)
    assert facts["mean_return"] == pytest.approx(macaw.returns[2])
    assert facts["reward_error"] < 1e-4
    assert facts["references"]["random"] < -350  # measured at this speed


def test_a_macaw_configuration_is_a_sequence_file(run, macaw, tmp_path):
    start = "macaw_offline_data/cheetah_vel/"
    content = {
        "env": "cheetah_vel",
        "total_tasks": 40,
        "train_tasks": [1],
        "task_paths": start + "env_cheetah_vel_train_task{}.pkl",
        "train_buffer_paths": start + "buffers_cheetah_vel_train_{}_sub_task_0.hdf5",
    }
    (tmp_path / "download" / "config").mkdir()
    (tmp_path / "download" / "config" / "vel.json").write_text(json.dumps(content))
    (facts,) = run("download/config/vel.json").provenance["datasets"]
    assert facts["sha256"] == macaw.fingerprint() == load_dataset(facts["path"]).fingerprint()


def test_missing_macaw_files_are_named_with_the_way_out(cli):
    result = cli("run", "--dataset", "walker_dir_medium", "--source", "official")
    assert result.status == 2
    for words in (
        "buffers_walker_param_train_0_sub_task_0.hdf5",
        "--data-dir",
        "--source generated",
    ):
        assert words in result.err

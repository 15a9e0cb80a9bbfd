"""Files as users record them: each gives its true transitions, or a message with the cause."""

import pickle

import gymnasium
import h5py
import numpy as np
import pytest

from cl_orl import UsageError, load_dataset
from cl_orl.data import generation
from cl_orl.envs.families import FamilyTask
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from tests.data.recordings import (
    KEYS,
    assert_true_transitions,
    episodes_of,
    record,
    register,
    without,
    write_old_minari,
)
from tests.helpers import columns_of, make_columns, write_hdf5, write_minari


@pytest.fixture(scope="module")
def pendulum():
    return record("Pendulum-v1", 3)


def prepared(**entry):
    return prepare(make_plan({"tasks": [entry]}))[0]


def test_an_ant_with_its_position_is_not_taken_for_a_maze():
    shown = {"exclude_current_positions_from_observation": False}
    truth = record(
        "Ant-v5", 30, **shown, include_cfrc_ext_in_observation=False, max_episode_steps=99
    )
    assert (truth["observations"].shape[1], truth["actions"].shape[1]) == (29, 8)
    data = load_dataset(without(truth, "next_observations"))
    assert len(data.returns) == 30
    assert_true_transitions(data, truth, successors=False)


@pytest.mark.parametrize("task", [None, "antmaze:0"])
def test_a_maze_recording_goes_on_past_its_goal(task):
    columns = make_columns(40, 29, 8, timeouts=[19, 39])
    columns["terminals"][5:15] = True
    data = load_dataset(columns | {"rewards": 1.0 * columns["terminals"]}, task)
    assert (data.returns.tolist(), data.terminals.sum()) == ([1, 0], 10)


def test_rewards_under_an_unknown_key_are_refused_and_the_key_is_listed(pendulum, run, capsys):
    kept = {key: pendulum[key] for key in ("observations", "actions", "terminals")}
    np.savez("data.npz", **kept, r=pendulum["rewards"])
    with pytest.raises(UsageError, match="td3_plus_bc needs rewards"):
        run({"tasks": [{"data": "data.npz"}]})
    assert "Its other keys are: r." in capsys.readouterr().err


def test_keys_in_capitals_are_read(pendulum):
    np.savez("data.npz", **{key.upper(): column for key, column in pendulum.items()})
    assert_true_transitions(load_dataset("data.npz"), pendulum)


def vector_loop(copies, steps):
    """Columns of shape [steps, copies, ...], as a plain loop over a vector environment has them."""
    envs, rows = gymnasium.make_vec("Pendulum-v1", copies), []
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=0)
    for _ in range(steps):
        actions = envs.action_space.sample()
        successors, rewards, terminals, timeouts, _ = envs.step(actions)
        rows.append((observations, actions, rewards, successors, terminals, timeouts))
        observations = successors
    return dict(zip(KEYS, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("lacks", [(), ("next_observations",)])
@pytest.mark.parametrize("task", [None, "Pendulum-v1"])
def test_a_vector_environment_s_reset_steps_are_dropped(lacks, task):
    stored = vector_loop(1, 602)
    truth = {key: np.delete(column[:, 0], [200, 401], 0) for key, column in stored.items()}
    data = load_dataset(without(stored, *lacks), task)
    assert_true_transitions(data, truth, "next_observations" not in lacks)


@pytest.mark.parametrize("task", [None, "Pendulum-v1"])
def test_reset_steps_are_dropped_even_if_no_flag_marks_the_episodes(task):
    stored = vector_loop(1, 602)
    data = load_dataset(without(stored, "timeouts"), task)
    # Nothing vouches for the very last successor.
    true = np.delete(stored["next_observations"][:, 0], [200, 401, 601], 0)
    assert np.array_equal(data.next_observations, true)
    assert np.bincount(data.episode_ids).tolist() == [200, 200, 199]


def test_environments_that_took_turns_are_sorted_apart():
    stored = vector_loop(3, 401)
    truth = {k: np.concatenate(np.delete(v, 200, 0).swapaxes(0, 1)) for k, v in stored.items()}
    flat = {key: np.concatenate(column) for key, column in stored.items()}
    assert_true_transitions(load_dataset(flat), truth)
    for task in (None, "Pendulum-v1"):
        with pytest.raises(UsageError, match="several environments took turns"):
            load_dataset(without(flat, "next_observations"), task)


@pytest.mark.parametrize("successors", [True, False])
def test_a_first_step_without_a_reward_is_no_reset_step(pendulum, successors):
    truth = pendulum | {"rewards": pendulum["rewards"] * (np.arange(600) % 200 > 0)}
    stored = truth if successors else without(truth, "next_observations")
    assert_true_transitions(load_dataset(stored), truth, successors)


def test_a_sparse_recording_that_was_only_cut_has_no_reset_steps():
    truth = record(register(400), 1) | {
        "rewards": np.zeros(400),
        "timeouts": np.arange(400) % 40 == 39,
    }
    assert_true_transitions(load_dataset(truth), truth)


@pytest.mark.parametrize(("task", "quality"), [("cheetah_dir:0", "medium"), ("hopper:0", "random")])
def test_a_robot_s_unflagged_resets_are_found_without_its_simulator(task, quality):
    true = generation.cached(FamilyTask.parse(task), quality, 1200)
    stored = without(columns_of(true), "next_observations", "timeouts")
    data = load_dataset(stored | {"terminals": np.zeros(len(true), bool)})
    np.testing.assert_allclose(data.returns, true.returns, rtol=1e-6)


def test_the_seam_between_two_recordings_is_a_reset():
    truth = record(register(60, size=5), 4)
    truth = {key: np.delete(column, range(90, 120), 0) for key, column in truth.items()}
    data = load_dataset(without(truth, "next_observations"))
    assert np.bincount(data.episode_ids).tolist() == [59, 29, 59, 59]


def test_an_angle_that_wraps_around_is_no_reset():
    truth = record("Pendulum-v1", 1, max_episode_steps=2001)
    for key in ("observations", "next_observations"):
        cosine, sine, speed = truth[key].T
        truth[key] = np.column_stack([np.arctan2(sine, cosine), speed])
    assert_true_transitions(load_dataset(without(truth, "next_observations")), truth, False)


def test_terminal_successors_from_after_a_reset_are_not_called_observed():
    """D4RL's `qlearning_dataset` drops timeouts, and takes the next row after a terminal."""
    truth = record(register(40, falls=0.03), 12)
    stored = truth | {"next_observations": np.roll(truth["observations"], -1, 0)}
    kept = np.append(~truth["timeouts"][:-1], False)
    data = load_dataset({k: v[kept] for k, v in without(stored, "timeouts").items()})
    assert np.abs(data.next_observations - data.observations).max() < 0.1
    assert data.terminals.sum() == truth["terminals"][kept].sum()


@pytest.mark.parametrize("limit", [7, 37, 199])
@pytest.mark.parametrize("key", ["dones", "terminals"])
@pytest.mark.parametrize("task", [None, "Pendulum-v1"])
def test_dones_equal_to_timeouts_are_no_terminals(limit, key, task):
    truth = record("Pendulum-v1", 3, max_episode_steps=limit)
    stored = without(truth, "terminals") | {key: truth["timeouts"]}
    assert_true_transitions(load_dataset(stored, task), truth)
    assert_true_transitions(load_dataset(without(stored, "timeouts"), task), truth)


@pytest.mark.parametrize(("key", "task"), [("dones", None), ("terminals", "Pendulum-v1")])
def test_time_limits_of_several_lengths_are_no_terminals(key, task):
    parts = [record("Pendulum-v1", 1, limit, max_episode_steps=limit) for limit in (23, 61, 40)]
    truth = {name: np.concatenate([part[name] for part in parts]) for name in KEYS}
    stored = without(truth, "terminals") | {key: truth["timeouts"]}
    assert_true_transitions(load_dataset(stored, task), truth)


@pytest.mark.parametrize(("last_step", "limit"), [(30, 80), (50, 80), (50, 50)])
def test_a_task_that_truly_terminates_at_a_fixed_step_keeps_its_terminals(last_step, limit):
    name = register(limit, last_step=last_step)
    truth = record(name, 4)
    assert_true_transitions(load_dataset(without(truth, "timeouts"), name), truth)


def test_falls_of_equal_length_by_chance_stay_terminals():
    lasts = np.cumsum([12, 31, 25, 29, 31, 30, 18, 27]) - 1
    columns = without(make_columns(lasts[-1] + 1, terminals=lasts), "timeouts")
    assert load_dataset(columns).terminals.sum() == 8


@pytest.mark.parametrize("lacks", [(), ("timeouts",), ("timeouts", "next_observations")])
def test_references_are_refused_for_episodes_longer_than_the_time_limit(pendulum, lacks):
    entry = {"env": "Pendulum-v1", "horizon": 100, "data": without(pendulum, *lacks)}
    with pytest.raises(UsageError, match=r"time limit is 100 steps.*Set `horizon`"):
        prepared(**entry, references=[-1200, -200])
    assert "time limit is 100 steps" in prepared(**entry).provenance["repairs"][-1]


def test_references_of_shorter_episodes_are_refused_but_short_pieces_are_not():
    entry = {"env": "Pendulum-v1", "data": record("Pendulum-v1", 3, max_episode_steps=100)}
    with pytest.raises(UsageError, match="time out after 100 transitions"):
        prepared(**entry, references=[-620, -100])
    assert prepared(**entry, references=[-1200, -200]).provenance["repairs"] == []


def test_rows_shuffled_within_their_episodes_are_refused(pendulum):
    order = np.random.default_rng(0).permuted(np.arange(600).reshape(3, 200), axis=1).ravel()
    stored = {key: pendulum[key][order] for key in ("observations", "actions", "rewards")}
    with pytest.raises(UsageError, match="shuffled"):
        load_dataset(without(pendulum, "next_observations") | stored, "Pendulum-v1")


@pytest.mark.parametrize("successors", [True, False])
def test_a_bandit_s_terminals_are_not_called_inverted(successors):
    truth = record(register(10, last_step=1), 300)
    stored = truth if successors else without(truth, "next_observations")
    assert_true_transitions(load_dataset(stored), truth, successors)


@pytest.mark.parametrize("short", [0, 1, 2])
def test_a_minari_episode_without_its_last_observation_loses_only_that_step(pendulum, short):
    folder = write_minari("mine/swing-v0", load_dataset(pendulum), gymnasium.make("Pendulum-v1"))
    with h5py.File(folder / "data" / "main_data.hdf5", "r+") as file:
        episode = file[f"episode_{short}"]
        episode["observations"] = episode.pop("observations")[:-1]
    data, kept = load_dataset(folder), np.arange(600) != 200 * short + 199
    for key in ("observations", "actions", "next_observations"):
        assert np.array_equal(getattr(data, key), pendulum[key][kept])
    np.testing.assert_allclose(data.returns, load_dataset(pendulum).returns)


def test_a_dataset_of_minari_0_4_opens_with_its_environment_and_references(pendulum):
    write_old_minari(
        "minari/swing-v0",
        episodes_of(pendulum, pendulum["timeouts"]),
        dataset_id="swing-v0",
        env_spec=gymnasium.spec("Pendulum-v1").to_json(),
        ref_min_score=-1200.0,
        ref_max_score=-200.0,
    )
    (task,) = prepare(make_plan("swing-v0"))
    assert (task.env.robot, task.score(-700)) == ("Pendulum-v1", 50)
    assert_true_transitions(task.read(), pendulum)


@pytest.mark.parametrize(("step", "kind"), [(10, float), (1, float), (10, int)])
def test_whole_setpoints_within_the_bounds_are_continuous_actions(step, kind):
    name = register(101, bounds=(0, 100))
    setpoints = (np.arange(101) * step % (100 + step)).astype(kind)
    task = prepared(env=name, data=record(name, 1) | {"actions": setpoints})
    np.testing.assert_allclose(task.load().actions[:, 0], setpoints / 50 - 1, atol=1e-6)


def test_numbered_choices_are_refused_for_an_environment_with_other_actions(pendulum):
    with pytest.raises(UsageError, match="discrete actions"):
        load_dataset(pendulum | {"actions": np.arange(600.0) % 3}, "Pendulum-v1")


@pytest.mark.filterwarnings("ignore:.*Box")
def test_an_action_with_equal_bounds_is_learned_as_a_constant(run):
    name = register(20, bounds=[[-1, 3], [1, 3]])
    columns = record(name, 3)
    assert not prepared(env=name, data=columns).load().actions[:, 1].any()
    result = run({"tasks": [{"env": name, "data": columns}]})
    assert np.isfinite(result.returns).all()
    assert result.policy(0).predict(columns["observations"])[:, 1] == pytest.approx(3, abs=1e-5)
    values = result.policy(0).predict_value(columns["observations"], columns["actions"])
    assert np.isfinite(values).all()


@pytest.mark.parametrize("mode", ["r", "r+", "w"])
def test_a_file_that_is_open_in_h5py_is_read(pendulum, mode):
    with h5py.File(write_hdf5("data.h5", pendulum), mode) as file:
        if mode == "w":
            file.update(pendulum)
        assert_true_transitions(load_dataset("data.h5"), pendulum)
        assert file["rewards"].shape == (600,)


def test_a_lack_of_memory_is_not_called_damage(tmp_path, pendulum, monkeypatch):
    def fails(*arguments):
        raise MemoryError

    (tmp_path / "data").write_bytes(pickle.dumps(pendulum))
    monkeypatch.setattr(np, "frombuffer", fails)
    with pytest.raises(UsageError, match="does not fit in this machine's memory"):
        load_dataset("data")

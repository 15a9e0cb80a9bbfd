import os
import pickle
from collections import defaultdict
from types import SimpleNamespace

import d3rlpy
import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from cl_orl import UsageError, load_dataset
from cl_orl.data import own_files
from tests.helpers import make_columns, write_hdf5, write_minari

ENDS = {"terminals": [4, 29], "timeouts": [6, 8, 10, 12, 14, 16, 18, 20, 22, 24]}


@pytest.fixture
def columns():
    """Twelve episodes, so that sorting their numbers as text would show."""
    return make_columns(30, **ENDS, successors=True) | {"rewards": np.arange(30, dtype=np.float32)}


def episodes_of(columns, rename=str):
    cuts = sorted(last + 1 for lasts in ENDS.values() for last in lasts)[:-1]
    parts = {rename(k): np.split(v, cuts) for k, v in columns.items() if k != "timeouts"}
    return [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]


def assert_same(data, columns, format):
    assert data.format == format
    for name in columns:
        np.testing.assert_array_equal(getattr(data, name), columns[name], name)


def test_d4rl_with_float_flags_columns_and_metadata_under_any_name(columns):
    stored = {key: value.astype(float).reshape(30, -1) for key, value in columns.items()}
    data = load_dataset(write_hdf5("data.pkl", stored | {"metadata/algorithm": b"SAC"}))
    assert_same(data, columns, "d4rl")
    assert (data.observations.dtype, data.repairs) == (np.float32, ())


@pytest.mark.parametrize("protocol", [0, 1, 2, 3, 4, 5])
@pytest.mark.parametrize("rename", [str, lambda key: key.removesuffix("s")])
def test_pickled_trajectories(tmp_path, columns, protocol, rename):
    stored = columns | {"observations": np.asfortranarray(columns["observations"].astype(">f8"))}
    episodes = [defaultdict(list, episode) for episode in episodes_of(stored, rename)]
    episodes[0]["env_infos"] = np.array([{"x": np.float32(1)}] * 5)
    (tmp_path / "data").write_bytes(pickle.dumps(episodes, protocol))
    assert_same(load_dataset("data"), columns, "trajectories")


def test_a_dictionary_saved_by_numpy_or_pickle(tmp_path, columns):
    stored = {"dones" if key == "terminals" else key: value for key, value in columns.items()}
    np.save("data.npy", stored)
    assert_same(load_dataset("data.npy"), columns, "arrays")
    np.savez_compressed("data.npz", **stored)
    assert_same(load_dataset("data.npz"), columns, "npz")


def test_ogbench_s_terminals_are_final_states():
    columns = make_columns(8, terminals=[3, 7])
    kept = {key: columns[key] for key in ("observations", "actions", "terminals")}
    np.savez("maze.npz", **kept, qpos=columns["observations"])
    data = load_dataset("maze.npz")
    assert (data.format, len(data), data.terminals.any()) == ("ogbench", 6, False)
    assert np.array_equal(data.next_observations, columns["observations"][[1, 2, 3, 5, 6, 7]])
    assert np.array_equal(data.infos["qpos"], data.observations)
    assert "no rewards" in data.repairs[0]


@pytest.mark.parametrize("stored", [True, False])
def test_a_d3rlpy_buffer_gives_d3rlpy_s_own_transitions(tmp_path, columns, stored):
    del columns["next_observations"]
    buffer = d3rlpy.dataset.MDPDataset(**columns)
    with (tmp_path / "dump").open("w+b") as file:
        buffer.dump(file)
    data = load_dataset("dump" if stored else buffer)
    assert len(data) == buffer.transition_count
    for row in range(len(data)):
        theirs = buffer.transition_picker(*buffer.buffer[row])
        assert (data.rewards[row], data.terminals[row]) == (theirs.reward[0], theirs.terminal)
        assert theirs.terminal or np.array_equal(
            data.next_observations[row], theirs.next_observation
        )
    assert np.array_equal(data.has_successor, ~data.terminals)


def test_a_d3rlpy_v1_episode_with_two_terminal_rows_stays_one():
    columns = make_columns(8, terminals=[3], timeouts=[7])
    columns["episode_terminals"] = columns.pop("timeouts") | columns["terminals"]
    columns["terminals"][2] = True
    data = load_dataset(write_hdf5("v1", columns | {"discrete_action": False, "version": "1.0"}))
    assert (data.format, data.returns.tolist()) == ("d3rlpy_v1", [4, 4])
    assert np.flatnonzero(data.terminals).tolist() == [3]


@pytest.mark.parametrize("stored_as", ["hdf5", "arrow", "parquet"])
def test_minari_s_own_files_by_id_folder_and_file(columns, stored_as):
    folder = write_minari(
        "mine/drift-v0", load_dataset(columns), None, stored_as,
        observation_space=Box(-1e9, 1e9, (3,)), action_space=Box(-1, 1, (2,)),
    )  # fmt: skip
    for source in ("mine/drift-v0", folder, folder / "data", folder / "data" / "metadata.json"):
        assert_same(load_dataset(source), columns, "minari")


@pytest.mark.parametrize("stored_as", ["hdf5", "arrow"])
def test_minari_s_dictionary_observations_keep_the_achieved_goal(columns, stored_as):
    space = Dict(observation=Box(-1e9, 1e9, (1,)), achieved_goal=Box(-1e9, 1e9, (2,)))
    folder = write_minari(
        "mine/maze-v0", load_dataset(columns), None, stored_as,
        observation_space=space, action_space=Box(-1, 1, (2,)),
        observe=lambda seen: {"observation": seen[:, 2:], "achieved_goal": seen[:, :2]},
    )  # fmt: skip
    assert_same(load_dataset(folder), columns, "minari")


def test_an_environment_with_get_dataset(columns):
    assert_same(load_dataset(SimpleNamespace(get_dataset=lambda: columns)), columns, "d4rl")


def test_a_maze2d_file_loads_without_any_environment(monkeypatch):
    monkeypatch.delattr(gymnasium, "make")
    write_hdf5("d4rl/maze2d-umaze-sparse-v1.hdf5", make_columns(10, 4, 2, timeouts=[4, 9]))
    assert len(load_dataset("maze2d-umaze-v1")) == 8


def test_a_written_file_reads_back_whole(tmp_path):
    data = load_dataset(make_columns(30, **ENDS) | {"infos/goal": np.ones((30, 2))})
    own_files.write(tmp_path / "own", data)
    back = load_dataset("own")
    assert back.fingerprint() == data.fingerprint()
    for name in ("returns", "has_successor", "generated"):
        assert np.array_equal(getattr(back, name), getattr(data, name))
    assert np.array_equal(back.infos["goal"], data.infos["goal"])


def spoilt(array, row, value):
    array = array.astype(float)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("observations", lambda a: spoilt(a, (17, 1), np.nan), "'observations' has nan at row 17"),
        ("rewards", lambda a: spoilt(a, 3, -np.inf), "'rewards' has -inf at row 3"),
        (
            "next_observations",
            lambda a: spoilt(a, 5, 1e300),
            "'next_observations' has inf at row 5",
        ),
        ("terminals", lambda a: spoilt(a, 2, 0.5), "'terminals' is 0.5 at row 2"),
        ("rewards", lambda a: a[:-1], "'rewards' has 29 rows, but 'actions' has 30"),
        ("rewards", lambda a: np.ones((30, 2)), r"'rewards' has shape \(30, 2\)"),
        ("observations", lambda a: np.ones((30, 3, 8, 8)), "each row must be a vector"),
        ("next_observations", lambda a: a[:, :2], r"'next_observations' has shape \(30, 2\)"),
        ("actions", lambda a: np.arange(30) % 3, "'actions' holds discrete actions"),
        ("actions", lambda a: np.arange(30.0)[:, None] % 3, "'actions' holds discrete actions"),
        ("actions", lambda a: np.full(30, b"left"), "'actions' is not an array of numbers"),
        ("actions", lambda a: a[:0], "it has no rows"),
    ],
)
def test_a_bad_column_is_refused_by_key_and_row(columns, key, change, message):
    with pytest.raises(UsageError, match=f"Cannot use .*bad.h5: .*{message}"):
        load_dataset(write_hdf5("bad.h5", columns | {key: change(columns[key])}))


def test_a_bad_episode_is_named(columns):
    episodes = episodes_of(columns)
    episodes[2]["rewards"] = episodes[2]["rewards"][:1]
    with pytest.raises(UsageError, match="in episode 2, 'rewards' has 1 rows"):
        load_dataset(episodes)


@pytest.mark.parametrize("kind", ["hdf5", "npz", "pickle"])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.98])
def test_a_cut_off_file_is_refused(tmp_path, columns, kind, share):
    path = tmp_path / "data.npz"
    writers = {
        "hdf5": lambda: write_hdf5(path, columns),
        "npz": lambda: np.savez(path, **columns),
        "pickle": lambda: path.write_bytes(pickle.dumps(columns)),
    }
    writers[kind]()
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(UsageError, match="damaged or cut off"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"\x01a,b", "format is unknown"), (b"version https://git-lfs", "LFS")],
)
def test_what_is_no_dataset_is_refused(tmp_path, content, message):
    (tmp_path / "data.hdf5").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        load_dataset("data.hdf5")


def test_an_unknown_layout_shows_its_keys():
    with pytest.raises(UsageError, match=r"no 'observations', no 'act.*. Its keys are: images"):
        load_dataset(write_hdf5("x", {"images": np.ones(3)}))


def test_a_file_that_claims_too_much_is_refused_before_it_is_read():
    with h5py.File("huge", "w") as file:
        for key in ("observations", "actions", "rewards", "terminals"):
            file.create_dataset(key, (10**11,), "f4", chunks=(1000,))
    with pytest.raises(UsageError, match="the limit is 32 GiB"):
        load_dataset("huge")


def test_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    (tmp_path / "data").write_bytes(pickle.dumps([{"observations": MakesFolder()}]))
    with pytest.raises(UsageError, match="mkdir, and only NumPy arrays"):
        load_dataset("data")
    np.savez("data.npz", **make_columns(1) | {"rewards": np.array([MakesFolder()])})
    with pytest.raises(UsageError, match="'rewards' is not an array of numbers"):
        load_dataset("data.npz")
    assert not (tmp_path / "ran").exists()

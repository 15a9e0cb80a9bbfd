"""Robot demonstrations, replay buffers, and episodes that are marked by indices."""

import json
import pickle
import sys
from collections import deque, namedtuple
from pathlib import Path
from types import ModuleType

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest

import cl_orl
from cl_orl import UsageError
from tests.helpers import make_columns, write_hdf5

ARRAYS = make_columns(36, timeouts=[9, 35], terminals=[22], successors=True)
ARRAYS["rewards"] = np.linspace(0, 2, 36, dtype="f")
EPISODES = [slice(0, 10), slice(10, 23), slice(23, 36)]
Step = namedtuple("Step", "state action next_state reward")


def assert_same(source, arrays=ARRAYS, **options):
    found, expected = cl_orl.load_dataset(source, **options), cl_orl.load_dataset(arrays)
    assert found.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_ends": [10, 23, 36]},
        {"episode_ends": [9, 22, 35]},
        {"episode_starts": [0, 10, 23]},
        {"traj_lengths": [10, 13, 13]},
        {"is_first": np.isin(np.arange(36), [0, 10, 23])},
    ],
    ids=str,
)
def test_episodes_marked_by_indices(marks):
    # It never jumps, so only the marks can tell where an episode ends.
    plain = make_columns(36, successors=True)
    columns = {key: x for key, x in plain.items() if key not in ("terminals", "timeouts")} | marks
    np.savez("data.npz", **columns)
    for source in ("data.npz", write_hdf5("data.hdf5", columns), columns):
        assert_same(source, plain | {"timeouts": np.isin(np.arange(36), [9, 22, 35])})
    with pytest.raises(UsageError, match="does not mark episodes that fill its 20 rows"):
        cl_orl.load_dataset({key: x[:20] for key, x in columns.items()} | marks)


def test_robomimic():
    with h5py.File("demos.hdf5", "w") as file:
        for number, rows in zip((1, 2, 10), EPISODES, strict=True):
            demo = file.create_group(f"data/demo_{number}")
            demo.update({key: ARRAYS[key][rows] for key in ("actions", "rewards")})
            ended = ARRAYS["terminals"][rows]
            demo["dones"] = (ended | np.roll(ended, -1)).astype(int)  # Solved for two steps.
            for group, key in (("obs", "observations"), ("next_obs", "next_observations")):
                seen = ARRAYS[key][rows]
                parts = {"robot0_eef_pos": seen[:, 1:], "object": seen[:, :1]}
                demo.create_group(group).update(parts | {"image": np.zeros((len(seen), 4, 4, 3))})
    assert_same("demos.hdf5")
    chosen = cl_orl.load_dataset("demos.hdf5", columns={"observations": "robot0_eef_pos"})
    np.testing.assert_array_equal(chosen.observations, ARRAYS["observations"][:, 1:])


@pytest.mark.parametrize("files", [EPISODES, [slice(None)]], ids=["version 2", "version 3"])
def test_lerobot(files):
    table = {"observation.state": list(ARRAYS["observations"]), "action": list(ARRAYS["actions"])}
    table |= {"next.reward": ARRAYS["rewards"], "episode_index": np.repeat([0, 1, 2], [10, 13, 13])}
    table |= {"next.done": np.isin(np.arange(36), [21, 22]), "task_index": np.arange(36) // 23}
    features = {name: {"dtype": "float32"} for name in table}
    features["observation.images.top"] = {"dtype": "video"}
    for folder in ("meta", "data/chunk-000"):
        Path("robot", folder).mkdir(parents=True)
    Path("robot/meta/info.json").write_text(json.dumps({"features": features}))
    for number, rows in enumerate(files):
        pd.DataFrame(table)[rows].to_parquet(f"robot/data/chunk-000/{number:03}.parquet")
    assert_same("robot", {key: x for key, x in ARRAYS.items() if key != "next_observations"})
    assert set(cl_orl.load_dataset("robot").infos["task_index"]) == {0, 1}


@pytest.mark.parametrize(
    "keys",
    [
        "observations actions rewards next_observations terminals",
        "observations actions next_observations terminals rewards",
        "observations actions rewards next_observations terminals timeouts",
    ],
)
def test_a_deque_of_tuples(keys):
    steps = deque(zip(*(ARRAYS[key] for key in keys.split()), strict=True), maxlen=100)
    Path("buffer.pkl").write_bytes(pickle.dumps(steps))
    assert_same(steps)
    assert_same("buffer.pkl")


def test_named_tuples_open_without_their_class(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", module := ModuleType("mine"))
    module.Step, Step.__module__ = Step, "mine"
    keys = ("observations", "actions", "next_observations", "rewards")
    Path("buffer.pkl").write_bytes(pickle.dumps(list(map(Step, *(ARRAYS[key] for key in keys)))))
    monkeypatch.delitem(sys.modules, "mine")
    assert_same("buffer.pkl", ARRAYS | {"terminals": np.zeros(36, bool)})


def test_a_stable_baselines3_buffer_that_has_wrapped_around(monkeypatch):
    monkeypatch.setitem(sys.modules, "sb3", module := ModuleType("sb3"))
    module.ReplayBuffer = type("ReplayBuffer", (), {"__module__": "sb3"})
    buffer = module.ReplayBuffer()
    rings = {key: np.roll(x, 7, axis=0)[:, None] for key, x in ARRAYS.items()}
    rings["dones"] = (rings.pop("terminals") | rings["timeouts"]).astype("f")
    vars(buffer).update(rings, pos=7, full=True, handle_timeout_termination=True)
    buffer.action_space = gymnasium.spaces.Box(0, 4, (2,), seed=0)
    Path("buffer.pkl").write_bytes(pickle.dumps(buffer))
    monkeypatch.delitem(sys.modules, "sb3")
    for source in (buffer, "buffer.pkl"):
        assert_same(source, ARRAYS | {"actions": 2 * (ARRAYS["actions"] + 1)})

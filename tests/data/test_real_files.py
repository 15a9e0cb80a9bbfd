"""Recordings that other projects published, against their known values."""

import json

import numpy as np
import pytest

import cl_orl
from cl_orl.data.readers import pickles
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import episode_returns, start_streams
from cl_orl.tasks.inspection import inspect_dataset
from cl_orl.tasks.plan import Plan, make_plan
from cl_orl.tasks.sequence_file import TaskEntry
from cl_orl.tasks.task_source import TaskSource
from tests.helpers import ROOT

CHEETAH = {"episodes": 5, "transitions": 1000, "terminals": 0, "observation_size": 20}
KNOWN = {
    "cheetah/cheetah_dir-0-prompt-expert.pkl": CHEETAH | {"mean_return": 666},
    "cheetah/cheetah_dir-1-prompt-expert.pkl": CHEETAH | {"mean_return": 1153},
    "cs285/expert_data_Hopper-v4.pkl": {"episodes": 2, "transitions": 2000, "terminals": 0},
    "cs285/expert_data_Ant-v4.pkl": {"episodes": 2, "transitions": 2000, "terminals": 0},
    # Without successors, each episode that times out has one transition fewer than rows.
    "d3rlpy/pendulum_v1.1.0.h5": {"episodes": 500, "transitions": 99_000, "terminals": 0},
    "d3rlpy/terminated_buffer_all.h5": {"episodes": 622, "transitions": 4999, "terminals": 622},
    "d4rl-layout/maze2d-umaze-v1-expert.hdf5": {
        "episodes": 294,
        "transitions": 49_999,
        "terminals": 293,
    },
    "metaworld/hammer-v2_prompt.npy": {"episodes": 10, "terminals": 0, "mean_return": 4492},
    "metaworld/push-v2_prompt.npy": {"episodes": 10, "terminals": 0, "mean_return": 2180},
    "imitation/imitation_pendulum.npz": {
        "episodes": 56,
        "transitions": 11_200,
        "terminals": 0,
        "mean_return": -189,
    },
    "imitation/stable_baselines_pendulum.npz": {
        "episodes": 100,
        "terminals": 0,
        "mean_return": -150,
    },
    "minari/D4RL/door/human-v2": {"episodes": 25, "transitions": 6729, "terminals": 0},
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_values(real_data, cli, name):
    facts = json.loads(cli("data", "inspect", real_data / name, "--json").out)
    assert {key: round(facts[key]) for key in KNOWN[name]} == KNOWN[name]


@pytest.mark.parametrize(("name", "mean"), [("imitation", -189.40), ("stable_baselines", -149.87)])
def test_the_pendulum_files_mean_returns(real_data, name, mean):
    data = cl_orl.load_dataset(real_data / f"imitation/{name}_pendulum.npz")
    assert data.returns.mean() == pytest.approx(mean, abs=0.005)


def test_first_returns(real_data, monkeypatch):
    for robot, first in {"Hopper": 3717, "Ant": 4713}.items():
        data = cl_orl.load_dataset(real_data / f"cs285/expert_data_{robot}-v4.pkl")
        assert data.returns[0] == pytest.approx(first, abs=1)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(real_data / "minari"))
    door = cl_orl.load_dataset("D4RL/door/human-v2")
    assert door.returns[0] == pytest.approx(524.984, abs=1e-3)
    assert (door.episode_ids == 0).sum() == 300
    assert len(door.infos["success"]) == len(door)


@pytest.mark.parametrize(
    ("name", "task", "inertia"),
    [
        *(
            (f"cheetah/cheetah_dir-{n}-prompt-expert.pkl", f"cheetah_dir:{n}", "legacy")
            for n in (0, 1)
        ),
        *(
            (f"cheetah/cheetah_vel-{n}-prompt-expert.pkl", f"cheetah_vel:{n}", "legacy")
            for n in (0, 20, 39)
        ),
        ("cs285/expert_data_Hopper-v4.pkl", "hopper:0", "stock"),
        ("cs285/expert_data_Hopper-v4.pkl", "Hopper-v4", None),
        ("cs285/expert_data_Ant-v4.pkl", "Ant-v4", None),
        ("d3rlpy/pendulum_v1.1.0.h5", "Pendulum-v1", None),
    ],
)
def test_recordings_replay(real_data, name, task, inertia):
    facts = inspect_dataset(real_data / name, task)
    assert facts["physics_error"] < 1e-4
    assert facts["reward_error"] < (1e-4 if task != "Ant-v4" else 1e-2)
    assert facts.get("inertia") == inertia


def test_hopper_s_actions_out_of_bounds_are_reported(real_data):
    facts = inspect_dataset(real_data / "cs285/expert_data_Hopper-v4.pkl", "hopper:0")
    assert "are clipped: they range from -5.13 to 3.95" in facts["repairs"][-1]


def test_another_project_s_hopper_policy_hops_here(real_data):
    policy = pickles.load(real_data / "cs285/policy_Hopper.pkl")["GaussianPolicy"]
    moments, hidden = policy["obsnorm"]["Standardizer"], policy["hidden"]["FeedforwardNet"]
    mean = moments["mean_1_D"]
    std = np.sqrt(np.maximum(0, moments["meansq_1_D"] - mean**2)) + 1e-6

    def act(now):
        x = (now.observations - mean) / std
        for layer in (hidden[name]["AffineLayer"] for name in sorted(hidden)):
            x = np.tanh(x @ layer["W"] + layer["b"])
        return x @ policy["out"]["AffineLayer"]["W"] + policy["out"]["AffineLayer"]["b"]

    env = FamilyTask("hopper", 0).env
    assert episode_returns(env, act, start_streams([0], range(5))).mean() > 3000


SHORT_ON_FEW_EPISODES = pytest.mark.xfail(reason="today's preset earns 68% on the second file")


@pytest.mark.parametrize(
    "preset",
    ["earlier", pytest.param("quick", marks=[SHORT_ON_FEW_EPISODES, pytest.mark.exhaustive])],
)
def test_bc_on_the_real_cheetah_files_nears_their_returns(real_data, tmp_path, preset):
    earlier = json.loads((ROOT / "examples/earlier_defaults.json").read_bytes())["bc"]
    settings = {"eval_points": 1} | (earlier if preset == "earlier" else {})
    steps = settings.pop("steps", None)
    files = [real_data / f"cheetah/cheetah_dir-{n}-prompt-expert.pkl" for n in (0, 1)]
    tasks = [{"task": f"cheetah_dir:{n}", "data": str(path)} for n, path in enumerate(files)]
    (tmp_path / "real.json").write_text(json.dumps({"name": "real", "tasks": tasks}))
    run = cl_orl.run("real.json", algo="bc", steps=steps, set=settings, progress=False)
    assert run.returns[1][0] >= 0.8 * 666
    assert run.returns[2][1] >= 0.8 * 1153


@pytest.mark.parametrize(
    ("name", "task", "changed"),
    [
        ("config_ant_dir_task10", "ant_dir:10", False),
        ("config_cheetah_dir_task1", "cheetah_dir:1", False),
        ("env_cheetah_vel_train_task20", "cheetah_vel:20", False),
        ("env_cheetah_vel_train_task0", "cheetah_vel:20", True),
        ("env_walker_param_train_task5", "walker_dir:5", True),
    ],
)
def test_macaw_s_task_files(real_data, name, task, changed):
    entry = TaskEntry(task=task, params_file=f"{name}.pkl", generate="random")
    setting = TaskSource.of(entry, Plan("", [entry], real_data / "macaw/tasks"))
    assert setting.task.is_changed == changed
    for key, values in pickles.load(real_data / f"macaw/tasks/{name}.pkl")[0].items():
        if task.startswith("walker"):
            assert np.array_equal(getattr(setting.env.simulator.model, key).ravel(), values.ravel())


@pytest.mark.parametrize(
    ("name", "family", "stem"),
    [
        ("cheetah_dir_2tasks", "cheetah_dir", "cheetah_dir"),
        ("cheetah_vel_40tasks", "cheetah_vel", "cheetah_vel"),
        ("ant_dir_50tasks", "ant_dir", "ant_dir"),
        ("walker_params_50tasks", "walker_dir", "walker_param"),
    ],
)
def test_macaw_s_configurations_find_their_files(real_data, tmp_path, name, family, stem):
    (tmp_path / family).mkdir()
    buffer = tmp_path / family / f"buffers_{stem}_train_1_sub_task_0.hdf5"
    buffer.touch()
    (tmp_path / family / f"env_{stem}_train_task1.pkl").touch()
    path = real_data / f"macaw/config/{name}_offline.json"
    (entry,) = make_plan(path, [1], data_dir=tmp_path).entries
    assert (entry.task, entry.data) == (f"{family}:1", str(buffer))

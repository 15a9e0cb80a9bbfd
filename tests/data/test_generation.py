import h5py
import numpy as np
import pytest

from cl_orl import UsageError
from cl_orl.data import generation
from cl_orl.envs.families import FamilyTask

TASK = FamilyTask("cheetah_dir", 1)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CL_ORL_CACHE", str(tmp_path / "cache"))


def test_recorded_actions_reproduce_the_recorded_successors():
    data, env = generation.generate(TASK, "medium", 400), TASK.env
    seen = data.observations[1:200].astype(float)
    qpos = np.column_stack([seen[:, 17] + 0.01 * seen[:, 8], seen[:, :8]])
    states, rewards, _ = env.step(env.simulator.states(qpos, seen[:, 8:17]), data.actions[1:200])
    assert np.median(np.abs(env.observe(states) - data.next_observations[1:200]).max(1)) < 1e-4
    assert np.median(np.abs(rewards - data.rewards[1:200])) < 1e-4
    assert np.abs(data.actions).max() <= 1


def test_data_does_not_depend_on_the_number_of_cores(monkeypatch):
    fingerprints = set()
    for cores in (1, 3):
        monkeypatch.setattr(generation, "usable_cores", lambda cores=cores: cores)
        data = generation.generate(TASK, "random", 34 * 200)
        fingerprints.add(data.fingerprint())
    assert len(fingerprints) == 1
    assert len(set(data.returns)) == 34


def test_the_cache_is_a_labelled_d4rl_file_and_is_reused(monkeypatch):
    first = generation.cached(TASK, "expert", 400)
    with h5py.File(generation.cache_path(TASK, "expert", 400)) as file:
        assert file.attrs["origin"] == "generated"
        assert {key: file[key].shape for key in file if key != "metadata"} == {
            "observations": (400, 20),
            "next_observations": (400, 20),
            "actions": (400, 6),
            "rewards": (400,),
            "terminals": (400,),
            "timeouts": (400,),
        }
    monkeypatch.delattr(generation, "generate")
    assert generation.cached(TASK, "expert", 400).fingerprint() == first.fingerprint()


@pytest.mark.parametrize("damage", ["cut off", "changed"])
def test_a_damaged_cache_file_is_made_again(damage):
    first, path = generation.cached(TASK, "random", 400), generation.cache_path(TASK, "random", 400)
    if damage == "cut off":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        with h5py.File(path, "r+") as file:
            file["rewards"][7] = 99
    assert generation.cached(TASK, "random", 400).fingerprint() == first.fingerprint()


def test_an_unwritable_cache_names_the_variable(tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    with pytest.raises(UsageError, match="CL_ORL_CACHE"):
        generation.cached(TASK, "random", 1)


def test_short_episodes_are_added_until_there_are_enough_rows():
    data = generation.generate(FamilyTask("hopper", 0), "random", 3000)
    assert 3000 <= len(data) < 4500
    assert data.terminals.sum() == len(data.returns) == len(set(data.returns))
    assert (data.terminals == data.ends).all()


def test_mixed_qualities_share_the_rows_between_their_policies():
    task = FamilyTask("halfcheetah", 0)
    medium, expert = generation.generate(task, "medium_expert", 2000).returns
    assert medium == pytest.approx(task.references["medium"], rel=0.3)
    assert expert == pytest.approx(task.references["expert"], rel=0.1)
    replay = generation.generate(task, "medium_replay", 5000).returns
    assert len(replay) == 5
    assert replay[0] < 0.1 * replay[-1] < 0.1 * expert

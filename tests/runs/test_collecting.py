"""Data from the user's own policy."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import cl_orl
from tests.helpers import eager_if_short

pytestmark = eager_if_short

SHORT = {"tasks": [{"env": "Pendulum-v1", "horizon": 20}]}


def lifts(observation):
    """Pushes towards upright, and brakes."""
    return np.clip([-10 * observation[1] - 2 * observation[2]], -2, 2)


def recorded(out, task=0):
    entry = json.loads(Path(out, "sequence.json").read_text())["tasks"][task]
    return entry, cl_orl.load_dataset(Path(out, entry["data"]))


def test_a_function_is_recorded_in_its_own_units_with_its_references():
    sequence = cl_orl.generate(SHORT, lifts, "out", noise=0, transitions=1000)
    entry, data = recorded("out")
    assert data.generated
    assert len(data) == 1000
    assert data.actions == pytest.approx(np.array([*map(lifts, data.observations)]), abs=1e-6)
    env = gymnasium.make("Pendulum-v1", max_episode_steps=20)
    returns = np.zeros(200)
    for episode in range(200):
        observation, _ = env.reset(seed=episode)
        for _ in range(20):
            observation, reward, *_ = env.step(lifts(observation))
            returns[episode] += reward
    low, high = entry["references"]
    assert low < high == pytest.approx(returns.mean(), abs=3 * returns.std() / 50**0.5)
    assert cl_orl.run(sequence, algo="bc", steps=1, device="cpu").scores[-1][0] is not None


def test_the_noise_has_its_deviation_and_the_same_command_gives_the_same_data(cli):
    Path("mine.py").write_text("def act(observation):\n    return [0.0] * 6\n")
    for out in "ab":
        words = ["cheetah_dir:1", "--policy=mine.py:act", "--transitions=200", f"--out={out}"]
        assert cli("data", "generate", *words).status == 0
    (entry, data), (_, again) = recorded("a"), recorded("b")
    assert data.actions.std() == pytest.approx(0.1, rel=0.1)
    assert data.fingerprint() == again.fingerprint()
    assert "references" not in entry  # The family has its own.


@pytest.mark.parametrize("algo", ["bc", "dt"])
def test_a_run_and_its_exports_act_alike(run, algo):
    tasks = [{**SHORT["tasks"][0], "env_kwargs": {"g": g}, "references": [-9, 0]} for g in (5, 9)]
    done = run(cl_orl.generate({"tasks": tasks}, lifts, "first", transitions=100), algo=algo)
    cl_orl.generate({"tasks": tasks}, done.folder, "run", noise=0, transitions=40)
    _, data = recorded("run", 1)
    for file in ["policy.pt2"] + ["policy.d3"] * (algo == "bc"):
        done.export(file, task=1)
        cl_orl.generate({"tasks": tasks}, file, out := file[7:], noise=0, transitions=40)
        assert recorded(out, 1)[1].actions == pytest.approx(data.actions, abs=1e-3)


@pytest.mark.parametrize(
    ("dataset", "policy", "message"),
    [
        (SHORT, lambda observation: observation, "is 1 finite numbers"),
        (SHORT, [lifts, lifts], "one for each of the 1 tasks"),
        (SHORT, "missing.pt2", "There is no missing.pt2"),
        ({"tasks": [{"data": "log.csv"}]}, lifts, "Give each task a `task` or an `env`"),
    ],
)
def test_what_cannot_be_recorded_is_refused_and_leaves_nothing(dataset, policy, message):
    with pytest.raises(cl_orl.UsageError, match=message):
        cl_orl.generate(dataset, policy, "out")
    assert not list(Path().glob("out/*"))

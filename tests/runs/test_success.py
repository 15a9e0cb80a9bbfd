"""Success rates as scores, in Gymnasium's environments."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import cl_orl
from cl_orl import UsageError
from tests.helpers import interrupted


class Lottery(gymnasium.Env):
    """Each step pays 1. An episode that starts above zero succeeds in step `when` alone."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, flag=0, when=3):
        self.key, self.when = ("success", "is_success", "other")[flag], when

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.start = 0, self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.start, {}

    def step(self, action):
        self.steps += 1
        info = {self.key: np.float32(self.start[0] > 0)} if self.steps == self.when else {}
        return self.start, 1.0, False, False, info


@pytest.fixture
def lottery(run, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Lottery-v0", Lottery, max_episode_steps=10)
    monkeypatch.setitem(gymnasium.registry, "Lottery-v0", spec)

    def of_entries(*entries, **options):
        usual = {"env": "Lottery-v0", "generate": "random", "transitions": 40}
        tasks = [usual | entry for entry in entries]
        return run({"tasks": tasks}, steps=2, set={"eval_episodes": 20}, **options)

    return of_entries


@pytest.mark.parametrize(("flag", "when"), [(0, 3), (1, 3), (1, 10)])
def test_the_score_is_the_success_rate_and_an_episode_stops_at_success(lottery, flag, when):
    done = lottery({"env_kwargs": {"flag": flag, "when": when}})
    (task,) = done.evaluate().tasks
    rate = np.mean(task.measures["success"])
    assert 0.2 < rate < 0.8
    assert done.scores[1][0] == done.metrics["performance"] == task.score == 100 * rate
    assert done.returns[1][0] == pytest.approx(rate * when + (1 - rate) * 10)
    assert done.provenance["datasets"][0]["mean_return"] == 10
    assert cl_orl.report(done.folder).performance[0] == 100 * rate


@pytest.mark.parametrize(
    ("entries", "score"),
    [
        ([{"score": "return"}], 10),
        ([{"references": [0, 20]}], 50),
        ([{"env_kwargs": {"flag": 2}}], 10),
        ([{}, {"env_kwargs": {"flag": 2}}], 10),
    ],
)
def test_otherwise_whole_episodes_are_scored_by_their_returns(lottery, entries, score):
    done = lottery(*entries)
    assert (done.scores[-1][0], done.returns[-1][0]) == (score, 10)
    assert done.evaluate(0).tasks[0].mean_return == 10


def test_runs_that_are_scored_differently_are_different_runs(lottery):
    done = lottery({})
    with pytest.raises(UsageError, match=r"environment|simulator"):
        lottery({"score": "return"}, out=done.folder)


def test_a_run_from_before_success_was_scored_is_finished_by_its_returns(
    lottery, tmp_path, monkeypatch
):
    with monkeypatch.context() as released, interrupted(1):
        released.setattr(
            "cl_orl.envs.from_gymnasium.GymnasiumTask.reports_success", lambda _: False
        )
        released.setattr("cl_orl.code.revisions.CHANGES", [lambda config: True] * 5)
        lottery({}, {}, out=tmp_path / "old")
    assert json.loads((tmp_path / "old/run.json").read_text())["identity"]["revision"] == 5
    assert cl_orl.resume(tmp_path / "old", progress=False).scores == [[10, 10]] * 3


@pytest.mark.parametrize(
    "entry", [{"task": "hopper:0"}, {"env": "Pendulum-v1", "references": [-1200, -200]}]
)
def test_a_score_that_would_be_ignored_is_refused(run, entry):
    with pytest.raises(UsageError, match=r"`score` is for|needs none"):
        run({"tasks": [entry | {"generate": "random", "score": "success"}]})

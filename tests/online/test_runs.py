"""Whole runs with `--online`."""

from dataclasses import replace

import pytest
import torch

from cl_orl import UnsupportedError, UsageError, load_run, resume
from cl_orl.config.registry import STRATEGIES
from cl_orl.training.checkpoint.tensor_files import read_tensors
from cl_orl.training.online.trainer import OnlineTrainer
from tests.helpers import (
    eager_if_short,
    interrupted,
    make_learner,
    make_rows,
    numbers,
    short_episodes,
)

pytestmark = [short_episodes, eager_if_short]

FEW = {"eval_episodes": 1, "curve_episodes": 1, "eval_points": 1}
PLAIN = []
ON_LINE = FEW | {"online_random_steps": 50}


def lines(count=1):
    task = {"env": "tests.online.line:Line-v0", "references": [0, 12]}
    return {"name": "line", "tasks": [task] * count}


@pytest.fixture
def shown(monkeypatch):
    """The tasks that a strategy is shown, as each begins and as it ends."""
    tasks, end = [], OnlineTrainer.end

    def watched(self):
        tasks.append(self.task)
        end(self)
        tasks.append(self.task)

    monkeypatch.setattr(OnlineTrainer, "end", watched)
    return tasks


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("td3_plus_bc", 1200), ("iql", 1200), ("cql", 600), ("qvpo", 800), ("d3rlpy:SAC", 300)],
)
def test_it_learns_from_nothing(run, algo, steps):
    faster = {"algo.actor_learning_rate": 3e-3, "algo.critic_learning_rate": 3e-3}
    settings = FEW | faster | {"eval_episodes": 10, "algo.gamma": 0.8, "online_random_steps": 100}
    result = run(lines(), algo=algo, steps=None, online=steps, set=settings)
    assert result.scores[1][0] > max(40, result.scores[0][0] + 15)
    assert (result.config["steps"], result.cost["online_steps"]) == (0, steps)


def test_the_offline_part_is_the_offline_run(run):
    same = FEW | {"precision": "float32"}
    offline, online = (run(tasks=[0], steps=30, online=n, set=same) for n in (0, 20))
    assert [point["updates"] for point in online.curves] == [0, 30, 50]
    assert online.curves[1]["returns"] == offline.returns[1]
    assert online.returns[1] != offline.returns[1]
    assert "online_steps" not in offline.cost
    assert "50 updates and 20 steps of interaction" in str(online)


def test_a_strategy_chooses_from_all_that_the_task_saw(run, shown):
    wild = ON_LINE | {"online_envs": 4, "online_noise": 3.0}
    run(lines(), steps=0, online=253, set=wild)
    before, task = shown
    assert (len(before.data), len(task.data), task.budget) == (50, 253, 253)
    data, goes_on = task.data, task.episodes[1:] == task.episodes[:-1]
    assert torch.equal(data.next_observations[:-1][goes_on], data.observations[1:][goes_on])
    moved = (data.next_observations - data.observations).squeeze(1)
    torch.testing.assert_close(moved, data.actions.squeeze(1) / 2)
    assert torch.equal(data.terminals > 0, data.next_observations.squeeze(1) > 2)
    assert data.terminals.sum() > before.data.terminals.sum()
    assert task.episodes.bincount().max() == 12


@pytest.mark.parametrize("replay", [x for x in STRATEGIES.built_in if x not in ("none", "router")])
def test_every_strategy_acts(run, replay):
    small = {
        "oer": {"select.model_width": 8, "select.passes": 1},
        "generative": {"replay.width": 8},
        "agem": {"replay_batch": 1},
    }
    options = {"steps": 5, "online": 15, "set": FEW | {"online_random_steps": 8}}
    if not PLAIN:
        PLAIN.append(run(lines(2), **options).policies[-1])
    options["set"] |= small.get(replay, {})
    assert run(lines(2), replay=replay, **options).policies[-1] != PLAIN[0]


def stopped(run, folder, stops, **options):
    """Stop a run after the block that begins at each stop. Return the last task's steps so far."""
    for task, updates in stops:
        with interrupted(task, updates):
            run(**options, out=folder)
    return len(read_tensors(folder / "checkpoint.safetensors")[0][f"experience.{task}.actions"])


@pytest.mark.parametrize(("stops", "taken"), [([(0, 10), (1, 131)], 102), ([(1, 121)], 0)])
def test_a_built_in_family_resumes_to_the_same_numbers(run, tmp_path, stops, taken):
    options = {"replay": "joint", "steps": 10, "online": 111, "set": FEW | {"online_envs": 3}}
    assert stopped(run, tmp_path / "cut", stops, **options) == taken
    assert numbers(resume(tmp_path / "cut", progress=False)) == numbers(run(**options))


@pytest.mark.parametrize(("algo", "replay"), [("qvpo", "lora"), ("d3rlpy:TD3", "none")])
def test_what_a_learner_has_only_online_is_resumed(run, tmp_path, algo, replay):
    options = {"algo": algo, "replay": replay, "steps": 0, "online": 104, "set": ON_LINE}
    options["dataset"] = lines(2)
    assert stopped(run, tmp_path / "cut", [(1, 104)], **options) == 100
    assert numbers(run(**options, out=tmp_path / "cut")) == numbers(run(**options))


@pytest.mark.parametrize("drifts", [False, True])
def test_another_environment_resumes_from_an_episodes_end(
    run, tmp_path, capsys, monkeypatch, shown, drifts
):
    options = {"steps": 0, "online": 300, "set": ON_LINE}
    whole = run(lines(), **options)
    with interrupted(0, 100):
        run(lines(), **options, out=tmp_path / "cut")
    monkeypatch.setenv("LINE_DRIFT", str(1e-3 * drifts))
    resumed = run(lines(), **options, out=tmp_path / "cut")
    assert ("does not repeat its steps" in capsys.readouterr().err) == drifts
    assert (numbers(resumed) == numbers(whole)) != drifts
    data, goes_on = shown[-1].data, shown[-1].episodes.diff() == 0
    assert len(data) == 300
    assert torch.equal(data.next_observations[:-1][goes_on], data.observations[1:][goes_on])


def test_a_simulator_is_named_without_a_file(run):
    result = run("Pendulum-v1", steps=None, online=10, set=FEW)
    assert "Pendulum-v1 (no data)" in str(result)
    assert load_run(result.folder).evaluate().tasks[0].mean_return == result.returns[1][0]
    with pytest.raises(UsageError, match="learned without data"):
        result.estimate()


def test_source_none_leaves_out_a_sequences_data(run):
    result = run("cheetah_dir_medium", source="none", tasks=[1], steps=None, online=10, set=FEW)
    (facts,) = result.provenance["datasets"]
    assert (facts["origin"], facts["transitions"], result.cost["updates"]) == ("none", 0, 10)
    assert facts["references"] is not None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "With --steps 0, nothing is learned"),
        ({"dataset": "Pendulum-v1"}, "Pendulum-v1 has no data"),
        ({"set": {"online_envs": 2}}, "goes with --online"),
        ({"online": -1}, "--online"),
    ],
)
def test_a_mistake_is_refused(run, options, message):
    with pytest.raises(UsageError, match=message):
        run(**options)


@pytest.mark.parametrize("algo", ["bc", "combo", "d3rlpy:ReBRAC", "d3rlpy:CalQL"])
def test_a_learner_that_cannot_use_new_rows_is_refused(run, algo):
    with pytest.raises(UnsupportedError, match="cannot learn online"):
        run(algo=algo, online=10)


def test_td3_clones_as_far_as_it_explains_the_actions():
    learner, rows = make_learner(alpha=0.0, online_cloning=0.1), make_rows(8)
    own = learner.act_on(rows)
    for actions, weight in ((2 * own, 0.75), (-own, 0.1)):
        batch = replace(rows, actions=actions)
        offline = learner.actor_loss(batch)[0]
        torch.testing.assert_close(learner.interacting().actor_loss(batch)[0], weight * offline)

"""Playing a finished run's policies again."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import cl_orl
from cl_orl import UsageError
from tests.helpers import ROOT, make_columns, short_episodes, write_hdf5

pytestmark = short_episodes


def generated(*tasks):
    return {"tasks": [{"generate": "random", "transitions": 60, **task} for task in tasks]}


PENDULUM = {"env": "Pendulum-v1", "env_kwargs": {"g": 5.0}, "horizon": 20}
ROBOTS = generated(PENDULUM, {"task": "hopper:0", "params": {"velocity": 0.3}})
PLUGGED_ENV = """
from pathlib import Path
import gymnasium

Path("imported").touch()
gymnasium.register("Plugged-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=9)
"""


def edit_result(folder, change):
    path = Path(folder, "result.json")
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def every_return(run):
    stages = [None, *range(len(run.tasks))]
    return [[task.mean_return for task in run.evaluate(after=i).tasks] for i in stages]


@pytest.mark.parametrize(
    ("algo", "replay"),
    [("td3_plus_bc", "independent"), ("diffusion_ql", "orl"), ("d3rlpy:CRR", "none")],
)
def test_every_return_of_different_robots_is_reproduced_exactly(run, algo, replay, caplog):
    # With 26 episodes there are two batches, each with noise of its own.
    episodes = 26 if algo == "diffusion_ql" else 2
    done = run(ROBOTS, algo=algo, replay=replay, steps=4, seed=3, set={"eval_episodes": episodes})
    reopened = cl_orl.load_run(shutil.move(done.folder, "moved"))
    assert every_return(reopened) == done.returns
    assert reopened.evaluate(1, 0).tasks[0].mean_return == done.returns[1][1]
    assert len({value for row in done.returns for value in row}) >= 4
    assert not caplog.records


def test_the_command_prints_the_run_s_scores_and_more_episodes_extend_the_same_ones(run, cli):
    done = run()
    own = json.loads(cli("evaluate", done.folder, "--json").out)
    assert [task["score"] for task in own["tasks"]] == done.scores[-1]
    assert (own["method"], own["after"], own["episodes"]) == ("rollouts", 1, 2)

    table = cli("evaluate", done.folder, "--task", 1, "--after", "none")
    assert (table.status, table.err) == (0, "")
    assert "before training (generated data)" in table.out
    assert table.out.splitlines()[-1].split()[1:3] == ["cheetah_dir:1", f"{done.scores[0][1]:.1f}"]

    (more,), (other,) = done.evaluate(0, episodes=4).tasks, done.evaluate(0, seed=1).tasks
    np.testing.assert_allclose(more.returns[:2], own["tasks"][0]["returns"], atol=0.05)
    assert more.standard_error == pytest.approx(np.std(more.returns, ddof=1) / 2)
    assert not set(other.returns) & set(more.returns)


def test_a_return_that_is_not_reproduced_is_pointed_out(run, cli):
    folder = run(generated(PENDULUM), steps=2).folder
    edit_result(
        folder, lambda r: r["provenance"]["datasets"][0]["environment"].update(env_kwargs={})
    )
    assert "is not the one in result.json" in cli("evaluate", folder).err
    assert cli("evaluate", folder, "--seed", 1).err == ""


def test_a_task_without_a_simulator_is_named_and_the_others_are_played(run, cli):
    data = str(write_hdf5("own.hdf5", make_columns(40, timeouts=[19], successors=True)))
    done = run({"tasks": [{"data": data}, *generated(PENDULUM)["tasks"]]}, steps=2)
    Path(data).unlink()
    printed = cli("evaluate", done.folder, "--json")
    assert [task["mean_return"] for task in json.loads(printed.out)["tasks"]] == done.returns[2][1:]
    assert "task 0 has no simulator" in printed.err


def test_a_module_that_a_folder_names_is_imported_only_from_the_user_s_sequence(
    run, cli, monkeypatch, tmp_path
):
    monkeypatch.syspath_prepend(tmp_path)
    Path("plugged_env.py").write_text(PLUGGED_ENV)
    Path("own.json").write_text(json.dumps(generated(PENDULUM, {"env": "plugged_env:Plugged-v0"})))
    done = run("own.json", tasks=[1], steps=2)
    assert every_return(done) == done.returns
    monkeypatch.delitem(sys.modules, "plugged_env")
    monkeypatch.delitem(sys.modules["gymnasium"].registry, "Plugged-v0")
    Path("imported").unlink()

    refused = cli("evaluate", done.folder)
    assert (refused.status, Path("imported").exists()) == (2, False)
    assert "--dataset" in refused.err
    assert "No task of that" in cli("evaluate", done.folder, "--dataset", "cheetah_dir_medium").err
    assert every_return(cl_orl.load_run(done.folder, dataset="own.json")) == done.returns


def test_nothing_else_in_a_result_chooses_code_or_files(run):
    folder = run(generated(PENDULUM), steps=2).folder
    Path("planted.py").write_text("open('imported', 'w').close()")
    edit_result(folder, lambda result: result.update(algo="planted.py:X", dataset="planted.json"))
    cl_orl.load_run(folder).evaluate()
    edit_result(folder, lambda result: result["config"].update(algo="planted.py:X"))
    with pytest.raises(UsageError, match="--algo"):
        cl_orl.load_run(folder).evaluate()
    assert not Path("imported").exists()

    named = {"env": "Hopper-v5", "env_kwargs": {"xml_file": "planted.xml"}}
    edit_result(
        folder, lambda result: result["provenance"]["datasets"][0].update(environment=named)
    )
    with pytest.raises(UsageError, match="xml_file of Hopper-v5 is more than numbers"):
        cl_orl.load_run(folder).evaluate()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("finished", "has no simulator. --fqe"),
        ("halfway", "has not finished"),
        ("nowhere", "Cannot read"),
        ("finished --task 2", "tasks are 0 to 1"),
        ("finished --fqe --after 2", "tasks are 0 to 1"),
        ("finished --after first", "--after takes"),
        ("finished --episodes 0", "--episodes cannot be 0"),
        ("finished --seed -1", "--seed cannot be -1"),
        ("finished --video a.mp4", "Add --task"),
        ("finished --video a.avi --task 0", ".mp4 or .gif"),
        ("finished --fqe --episodes 3", "plays no episodes"),
        ("finished --gamma 0.9", "Add --fqe"),
        ("finished --fqe --gamma 1", "--gamma cannot be 1"),
        ("finished --fqe --fqe-steps 100", "looks 688 steps ahead"),
        ("finished --fqe", "task-0.hdf5. Give the folder that holds it with --data-dir"),
    ],
)
def test_a_mistake_is_one_message(cli, arguments, message):
    folder, *options = arguments.split()
    refused = cli("evaluate", ROOT / "tests/stored/format1" / folder, *options)
    assert (refused.status, refused.out) == (2, "")
    assert message in refused.err


def test_another_learner_than_the_run_s_is_refused(run, cli):
    outcome = cli("evaluate", run(algo="bc").folder, "--algo", "iql")
    assert (outcome.status, "learner is bc, not iql" in outcome.err) == (2, True)

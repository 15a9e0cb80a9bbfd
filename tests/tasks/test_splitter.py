import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from cl_orl import load_dataset
from cl_orl.data import generation, own_files
from cl_orl.envs.families import FamilyTask
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from tests.helpers import columns_of, make_columns, needs_metaworld, write_hdf5


@pytest.fixture
def split(cli):
    def tasks(*arguments):
        result = cli("data", "split", *arguments, "--out", "parts")
        assert result.status == 0, result.err
        return prepare(make_plan(result.out.strip()))

    return tasks


def recording(task, quality="medium", rows=600):
    data = generation.cached(FamilyTask.parse(task), quality, rows)
    return write_hdf5("recording.h5", columns_of(data))


@pytest.mark.parametrize(
    ("by", "expected"),
    [("return", [[3, 6], [12, 9], [18, 15]]), ("time", [[12, 3], [18, 6], [15, 9]])],
)
def test_whole_episodes_by_return_and_by_time(split, by, expected):
    columns = make_columns(18, timeouts=range(2, 18, 3))
    write_hdf5("data.h5", columns | {"rewards": np.repeat([4.0, 1, 6, 2, 5, 3], 3)})
    written = split("data.h5", "--by", by, "--into", 3)
    assert [task.load().returns.tolist() for task in written] == expected
    entries = [{"data": "data.h5", "part": {"by": by, "index": i, "of": 3}} for i in range(3)]
    in_file = prepare(make_plan({"name": "x", "tasks": entries}))
    assert [t.provenance["sha256"] for t in in_file] == [t.provenance["sha256"] for t in written]


def test_kmeans_finds_regions_whatever_the_columns_scales(split):
    stream, region = np.random.default_rng(0), np.tile(np.repeat([2, 0, 1], 10), 4)
    seen = np.column_stack(
        [region + stream.normal(0, 0.02, 120)] * 4 + [stream.normal(0, 1e3, 120)]
    )
    columns = {"observations": seen, "next_observations": np.roll(seen, -1, 0), "rewards": region}
    write_hdf5("data.h5", make_columns(120) | columns)
    for number, task in enumerate(split("data.h5", "--by", "kmeans", "--into", 3)):
        data = task.load()
        assert data.rewards.tolist() == [number] * 40
        assert (len(data.returns), data.terminals.any()) == (4, False)


def test_a_goal_is_rewarded_on_the_step_that_enters_it(split):
    columns = make_columns(6, 4, 2, timeouts=[5])
    columns["observations"][:, :2] = [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0)]
    columns["rewards"] = np.array([0, 0, 0, 1, 0, 0.0])  # maze2d rewards the current state.
    write_hdf5("maze.h5", columns)
    (task,) = prepare(make_plan({"name": "x", "tasks": [{"data": "maze.h5", "goal": [3, 0.4]}]}))
    assert task.load().rewards.tolist() == task.load().terminals.tolist() == [0, 0, 1, 0, 0]
    assert "steps end within 0.5 of it" in task.provenance["repairs"][-1]
    goals = split("maze.h5", "--by", "goal", "--values", "1,0 5,0")
    assert [task.load().rewards.argmax() for task in goals] == [0, 4]


def test_goals_can_come_from_the_collector_s(split):
    columns = make_columns(8, 4, 2, timeouts=[3, 7])
    write_hdf5("maze.h5", columns | {"infos/goal": np.repeat([[8.0, 1], [0, 8]], 4, 0)})
    assert [t.name for t in split("maze.h5", "--by", "goal", "--into", 2)] == [
        "goal 0,8",
        "goal 8,1",
    ]


def test_an_antmaze_split_by_goal_pins_each_simulator_s_goal(split):
    path = recording("antmaze:0", "expert", 1)
    near, far = split(path, "--task", "antmaze:0", "--by", "goal", "--values", "4,0;8.5,0")
    for task, goal in ((near, [4, 0]), (far, [8.5, 0])):
        data = task.load()
        assert task.env.reset([np.random.default_rng(0)])[0, -2:].tolist() == goal
        distance = np.linalg.norm(data.next_observations[:, :2] - goal, axis=1)
        assert np.array_equal(data.terminals, distance <= 0.5)
    assert near.provenance["mean_return"] == 1
    assert near.provenance["episodes"] == 1


@pytest.mark.parametrize(
    ("task", "arguments", "expected"),
    [
        ("cheetah_dir:0", ["direction"], ["cheetah_dir:0", "cheetah_dir:1"]),
        ("cheetah_dir:1", ["speed", "--values", "1.5,0.7"], ["cheetah_vel:19", "cheetah_vel:0"]),
        ("cheetah_vel:20", ["direction", "--values=-1"], ["cheetah_dir:1"]),
        ("halfcheetah:0", ["direction"], ["halfcheetah:0", "halfcheetah:1"]),
        ("halfcheetah:1", ["speed", "--values", "2"], ["halfcheetah:0"]),
        ("ant_dir:3", ["direction", "--values", "1.2034,2"], ["ant_dir:0", "ant_dir:0"]),
    ],
)
def test_relabelled_rewards_are_those_of_the_new_task_s_simulator(split, task, arguments, expected):
    tasks = split(recording(task, "random", 200), "--task", task, "--by", *arguments)
    assert [task.provenance["environment"]["task"] for task in tasks] == expected
    assert max(task.provenance["reward_error"] for task in tasks) < 1e-4
    assert len({task.provenance["mean_return"] for task in tasks}) == len(tasks)


def test_a_sequence_file_relabels_too():
    entry = {
        "task": "cheetah_dir:1",
        "data": recording("cheetah_dir:0"),
        "relabel": "cheetah_dir:0",
    }
    (task,) = prepare(make_plan({"name": "x", "tasks": [entry]}))
    assert task.provenance["mean_return"] < -500
    assert task.provenance["reward_error"] < 1e-4


def test_parts_of_generated_data_are_still_called_generated(split):
    own_files.write(Path("own.h5"), generation.cached(FamilyTask("cheetah_dir", 0), "medium", 600))
    tasks = split("own.h5", "--task", "cheetah_dir:0", "--by", "time", "--into", 3)
    assert {task.provenance["origin"] for task in tasks} == {"generated"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "retrun"], "Did you mean 'return'"),
        (["--by", "time"], "takes --into"),
        (["--by", "time", "--into", 9], "2 episodes cannot be split"),
        (["--by", "speed", "--values", 1], "needs the --task"),
        (["--by", "goal", "--values", "1,2,3"], "an x and a y"),
        (["--by", "goal", "--into", 2], "no infos/goal"),
        (["--by", "time", "--into", 2, "--task", "hopper:0"], "has 3 observations and 2 actions"),
    ],
)
def test_a_bad_split_writes_nothing(cli, tmp_path, arguments, message):
    write_hdf5("data.h5", make_columns(8, timeouts=[3, 7]))
    result = cli("data", "split", "data.h5", *arguments, "--out", "parts")
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "parts").exists()


def test_generated_files_can_be_copied_out_and_are_never_overwritten(cli, tiny):
    path = Path(cli("data", "generate", tiny, "--out", "copy").out.strip())
    assert [entry["task"] for entry in json.loads(path.read_text())["tasks"]][1] == "cheetah_dir:1"
    copied, cached = (prepare(make_plan(sequence))[1].provenance for sequence in (path, tiny))
    assert (copied["sha256"], copied["origin"]) == (cached["sha256"], "generated")
    assert cli("data", "generate", tiny, "--out", "copy").status == 2
    assert load_dataset("copy/task-0.hdf5").generated


def test_copied_out_data_keeps_the_parameters_of_its_params_file(cli):
    Path("task.pkl").write_bytes(pickle.dumps([{"velocity": np.float64(1.25)}]))
    entry = {"task": "cheetah_vel:0", "params_file": "task.pkl", "references": [-9, 0]}
    entry |= {"generate": "random", "transitions": 200}
    Path("own.json").write_text(json.dumps({"tasks": [entry]}))
    assert not cli("data", "generate", "own.json", "--out", "copy").status
    (task,) = prepare(make_plan("copy/sequence.json"))
    assert task.provenance["environment"]["params"]["velocity"] == 1.25


def test_a_split_by_direction_keeps_the_recording_s_gravity(split):
    file = recording("cheetah_gravity:1")
    for task in split(file, "--task", "cheetah_gravity:1", "--by", "direction"):
        assert task.env.simulator.model.opt.gravity[2] == pytest.approx(-0.3 * 9.81)
        assert task.provenance["physics_error"] < 1e-3


@needs_metaworld
def test_the_parts_of_a_task_that_is_scored_by_success_are_too(split):
    file = recording("metaworld:handle-press-side", "expert", 1)
    (task,) = split(file, "--task", "metaworld:handle-press-side", "--by", "time", "--into", 1)
    assert task.provenance["references"]["source"] == "success"

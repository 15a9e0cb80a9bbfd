import json

import pytest

from cl_orl import UsageError
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from cl_orl.tasks.sequence_file import built_in_sequences, read_sequence
from tests.helpers import make_columns, write_hdf5

ENTRY = {"task": "cheetah_dir:0", "generate": "random", "transitions": 1}
QUALITIES = ["random", "medium", "expert"]


def test_the_built_in_names():
    small = ["cheetah_dir", "cheetah_vel", "ant_dir", "walker_dir", "ant_umaze", "cheetah_gravity"]
    names = {f"{family}_{quality}" for family in small for quality in QUALITIES}
    for robot in ("hopper", "halfcheetah", "walker2d", "mix"):
        names |= {f"{robot}_{q}_v0" for q in (*QUALITIES, "medium_expert", "medium_replay")}
    names |= {f"{x}_{q}" for x in ("cw10", "cw20", "mw50") for q in ("medium", "expert", "mixed")}
    names |= {"cheetah_vel_scarce"}
    assert set(built_in_sequences()) == names - {"mix_medium_replay_v0"}
    for name, path in built_in_sequences().items():
        assert read_sequence(path).name == name


def test_tasks_are_a_family_s_numbers_in_any_order_and_else_positions():
    entries = make_plan("ant_dir_expert", [49, 10, 49]).entries
    assert [entry.task for entry in entries] == ["ant_dir:49", "ant_dir:10", "ant_dir:49"]
    assert {entry.generate for entry in entries} == {"expert"}
    assert [e.task for e in make_plan("mix_medium_v0", [2, 0]).entries] == [
        "walker2d:0",
        "hopper:0",
    ]
    assert make_plan("ant_umaze_medium", [2]).entries[0].goal == (3.3, -0.2)
    with pytest.raises(UsageError, match="has tasks 0 to 2"):
        make_plan("mix_medium_v0", [3])


@pytest.mark.parametrize(
    ("dataset", "options", "expected"),
    [
        ("hopper_medium_v0", {}, [None, None]),
        ("hopper_medium_v0", {"source": "official"}, ["hopper-medium-v0", None]),
        ("hopper-medium-v2", {}, ["hopper-medium-v2"]),
        ("hopper-medium-v2", {"source": "generated"}, [None]),
    ],
)
def test_the_source_decides_between_official_and_generated(dataset, options, expected):
    entries = make_plan(dataset, **options).entries
    assert [entry.data for entry in entries] == expected
    assert all((entry.generate is None) == (entry.data is not None) for entry in entries)


def test_neither_source_stands_in_for_the_other():
    with pytest.raises(UsageError, match="no generated data"):
        make_plan("ant-medium-v2", source="generated")
    with pytest.raises(UsageError, match="no official data"):
        make_plan("hopper_medium_v0", [1], "official")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_file_from_windows_works_from_any_folder(tmp_path, encoding, separator):
    folder = tmp_path / "mes données"
    write_hdf5(folder / "été 1" / "à gauche.h5", make_columns(10, timeouts=[9]))
    content = {"name": "été", "tasks": [{"data": f"été 1{separator}à gauche.h5"}]}
    path = folder / "ma séquence.json"
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    plan = make_plan("mes données/ma séquence.json")
    assert plan.name == "été"
    assert prepare(plan)[0].provenance["transitions"] == 9


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "tasks cannot be"),
        ([ENTRY] * 501, "at most 500"),
        ([ENTRY, ENTRY | {"transitions": 0}], r"tasks\[1\].transitions"),
        ([ENTRY | {"dat": "x"}], r"tasks\[0\].dat is not a known key. Did you mean 'data'"),
        ([ENTRY | {"task": "cheetah_dir:2"}], "tasks 0 to 1"),
        ([ENTRY | {"task": "cheeta_dir:0"}], "mean 'cheetah_dir'"),
        ([ENTRY | {"env": "Pendulum-v1"}], "`task` or `env`, not both"),
        ([ENTRY | {"params": {"directon": 1}}], "mean 'direction'"),
        ([ENTRY | {"params": {"direction": "left"}}], "direction cannot be 'left'"),
        ([ENTRY | {"params": {"direction": 2}, "generate": "expert"}], "no expert policy"),
        ([ENTRY | {"generate": "medium_replay"}], "no medium_replay policy"),
        ([ENTRY | {"goal": [1, 1]}], "is not one"),
        ([ENTRY | {"task": "antmaze:0", "goal": [0, 4]}], "in a wall"),
        ([ENTRY | {"references": [5, 1]}], "the random return, then"),
        ([ENTRY | {"part": {"by": "time", "index": 2, "of": 2}}], "below 2"),
        ([ENTRY | {"relabel": "cheetah_dir:1"}], "`relabel` goes with `data`"),
        ([{"name": "first"}], "give it `data`"),
        ([{"data": "gone.h5"}], "no data file .*gone.h5"),
        ([{"data": ["a.h5", "b.h5"]}], "give one path"),
        ([{"data": "hopper-medum-v2"}], "mean 'hopper-medium-v2'"),
        ([{"env": "Pendulum-v1", "generate": "expert"}], "can only be random"),
        ([{"env": "Pendulun-v1", "generate": "random"}], "Did you mean: `Pendulum`"),
        ([{"env": "Pendulum-v1", "env_kwargs": {"G": 1}, "generate": "random"}], "argument 'G'"),
        ([{"env": "Pendulum-v1", "env_kwargs": {"g": "5"}, "generate": "random"}], "first step"),
        ([ENTRY | {"name": "\x1b[2J"}], r"tasks\[0\].name cannot be"),
        ([{"env": "CartPole-v1", "generate": "random"}], "continuous actions"),
    ],
)
def test_a_bad_file_is_refused_by_its_key(tmp_path, tasks, message):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps({"tasks": tasks}))
    with pytest.raises(UsageError, match=message):
        prepare(make_plan(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"name": "a", "name": "b"}', "'name' is given twice"),
        (b'{"name": "a",\n}', "line 2"),
        (b'{"data": "C:\\data"}', "Write paths with /"),
        (b'{"name": "\xe9t\xe9"}', "Save it as UTF-8"),
    ],
)
def test_text_that_is_not_clear_json_names_its_cause(tmp_path, text, message):
    (tmp_path / "bad.json").write_bytes(text)
    with pytest.raises(UsageError, match=message):
        make_plan("bad.json")


def test_a_goal_must_be_the_simulator_s_too():
    entry = {"task": "antmaze:0", "data": "maze.h5", "goal": [0, 8]}
    make_plan({"tasks": [entry | {"params": {"goal": [0, 8]}}]})
    with pytest.raises(UsageError, match="differ"):
        make_plan({"tasks": [entry | {"params": {"goal": [8, 8]}}]})


def test_macaw_s_files_leave_an_entry_its_references(tmp_path):
    (tmp_path / "buffers_cheetah_vel_train_3_sub_task_0.hdf5").touch()
    entry = {"task": "cheetah_vel:3", "generate": "medium", "references": [-9, 0]}
    assert make_plan({"tasks": [entry]}, data_dir=tmp_path).entries[0].references == (-9, 0)


def test_an_environment_s_argument_may_be_infinite_but_not_nan():
    def plan(value):
        entry = {"env": "Pendulum-v1", "env_kwargs": {"g": value}, "generate": "random"}
        return make_plan({"tasks": [entry]})

    assert plan(float("inf")).entries[0].env_kwargs == {"g": float("inf")}
    with pytest.raises(UsageError, match="env_kwargs: g is NaN"):
        plan(float("nan"))

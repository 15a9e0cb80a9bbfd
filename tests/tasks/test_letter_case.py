"""Names of datasets, families and sources mean the same in any letter case."""

import pytest

from cl_orl import load_dataset
from cl_orl.envs.families import FamilyTask
from cl_orl.tasks.plan import make_plan
from tests.helpers import make_columns, write_hdf5


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("cheetah_vel_medium", "generated"),
        ("hopper_medium_v0", "official"),
        ("hopper-medium-v2", "generated"),
        ("mujoco/hopper/medium-v0", "official"),
        ("D4RL/door/human-v2", "official"),
    ],
)
@pytest.mark.parametrize("change", [str.upper, str.title])
def test_a_dataset_and_a_source_give_the_usual_plan(name, source, change):
    assert make_plan(change(name), source=change(source)) == make_plan(name, source=source)


def test_a_sequence_file_s_families_and_qualities_give_the_usual_plan():
    def plan(task, quality):
        return make_plan({"tasks": [{"task": task, "generate": quality}]}, tasks=[3, 1])

    assert plan("Cheetah_Vel:1", "Medium") == plan("cheetah_vel:1", "medium")
    assert str(FamilyTask.parse("HOPPER:0")) == "hopper:0"


def test_an_id_and_its_task_are_found_but_a_file_s_own_name_comes_first():
    write_hdf5("d4rl/hopper_medium-v2.hdf5", make_columns(10, 11, 3, timeouts=[9]))
    assert len(load_dataset("Hopper-Medium-v2", "Hopper:0")) == 9
    write_hdf5("Hopper-Medium-v2", make_columns(5, 11, 3, timeouts=[4]))
    assert len(load_dataset("Hopper-Medium-v2")) == 4

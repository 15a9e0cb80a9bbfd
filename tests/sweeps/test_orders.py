"""Task orders and `--steps` as axes of a sweep."""

import json
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_orl
from cl_orl.config.spelling import Repeated
from cl_orl.sweeps.orders import in_orders, task_lists
from cl_orl.tasks.plan import make_plan
from tests.helpers import SMALL, SMALL_FLAGS, eager_if_short, numbers, short_episodes

pytestmark = [short_episodes, eager_if_short]


def orders_of(tasks, count):
    entries = [{"task": f"cheetah_vel:{number}", "generate": "medium"} for number in tasks]
    plans = in_orders(make_plan({"tasks": entries}), count)
    return [tuple(int(entry.task.partition(":")[2]) for entry in plan.entries) for plan in plans]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=4))
def test_orders_are_distinct_begin_with_the_given_one_and_only_grow(tasks):
    possible = set(permutations(tasks))
    every = orders_of(tasks, len(possible))
    assert sorted(every) == sorted(possible)
    assert every[0] == tuple(tasks)
    assert orders_of(tasks, half := 1 + len(every) // 2) == every[:half]
    with pytest.raises(cl_orl.UsageError, match=f"have only {len(possible)} order"):
        orders_of(tasks, len(possible) + 1)


def test_the_shuffles_never_change():
    assert orders_of(range(5), 3) == [(0, 1, 2, 3, 4), (2, 0, 1, 3, 4), (0, 2, 1, 4, 3)]


@pytest.mark.parametrize(
    ("tasks", "lists"),
    [
        (None, [None]),
        ("0-2,7", [[0, 1, 2, 7]]),
        (["0-2", 7], [[0, 1, 2, 7]]),
        (range(2), [[0, 1]]),
        (Repeated(["0-2", "2-0"]), [[0, 1, 2], [2, 1, 0]]),
        ([[0, 1], ["1-0"], range(2, 4)], [[0, 1], [1, 0], [2, 3]]),
        (["0,1", "1,0"], [[0, 1], [1, 0]]),
    ],
)
def test_one_list_of_tasks_is_told_from_several(tasks, lists):
    assert task_lists(tasks) == lists


def test_flags_files_and_python_plan_the_same_runs(cli, tiny):
    flags = ("--tasks=0,1", "--tasks=1,0", "--steps=4,1e1", "--steps=4", "--no-reference")
    listed = cli("sweep", "--dataset", tiny, *flags, *SMALL_FLAGS, "--dry-run").out.splitlines()
    assert [line.partition(" none ")[2] for line in listed] == [
        f"steps={steps} order={order} seed=0" for order in (1, 2) for steps in (4, 10)
    ]
    options = {"dataset": str(tiny), "steps": [4, 10], "set": SMALL}
    Path("study.json").write_text(json.dumps(options | {"tasks": [[0, 1], [1, 0]]}))
    dry = {"dry_run": True, "reference": False, "progress": False}
    from_file = cl_orl.sweep(file="study.json", **dry)
    assert list(from_file["work"]) == [line.partition("updates  ")[2] for line in listed]
    assert from_file.equals(cl_orl.sweep(**options, orders=2, **dry))


def test_a_shuffled_order_is_the_run_with_those_tasks(run, tiny, in_this_process):
    options = {"steps": 6, "device": "cpu", "progress": False, "reference": False}
    cl_orl.sweep(tiny, orders=2, set=SMALL, out="runs", **options)
    swept = [cl_orl.load_run(path.parent) for path in Path("runs").glob("*/result.json")]
    (shuffled,) = (each for each in swept if each.config["tasks"][0] == "cheetah_dir:1")
    assert numbers(shuffled) == numbers(run(tasks=[1, 0], steps=6, set=SMALL))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--orders=0", "--orders cannot be 0"),
        ("--orders=3", "have only 2 orders"),
        ("--orders=1e9", "--orders cannot be"),
        ("--tasks=", "--tasks cannot be"),
        ("--steps=4,x", "--steps cannot be 'x'"),
    ],
)
def test_a_bad_axis_is_named(cli, tiny, flag, message):
    outcome = cli("sweep", "--dataset", tiny, flag, "--dry-run")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_an_online_setting_goes_to_the_online_runs(tiny):
    dry = {"steps": 4, "set": SMALL | {"online_share": [0.2, 1]}, "reference": False}
    dry |= {"dry_run": True, "progress": False}
    assert list(cl_orl.sweep(tiny, online=[0, 10], **dry)["updates"]) == [8, 28, 28]
    with pytest.raises(cl_orl.UsageError, match="online_share goes with --online"):
        cl_orl.sweep(tiny, **dry)

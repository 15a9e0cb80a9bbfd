"""`--memory-total` as an option: how it is recorded, resumed, swept and reported."""

import json
from pathlib import Path

import pytest

import cl_orl
from tests.helpers import eager_if_short, numbers, short_episodes

pytestmark = [short_episodes, eager_if_short]


def identity(run):
    return json.loads((run.folder / "run.json").read_text())["identity"]


def test_it_takes_the_place_of_memory_in_the_result_and_the_report(run):
    each, total = run(replay="orl", memory=30), run(replay="orl", memory_total=30)
    assert (each.config["memory"], each.config["memory_total"]) == (30, None)
    assert (total.config["memory"], total.config["memory_total"]) == (None, 30)
    assert "memory_total" not in identity(each)
    both = cl_orl.report(each.folder, total.folder)
    assert set(both["label"]) == {"orl (memory=30)", "orl (memory_total=30)"}
    assert cl_orl.report(total.folder)["label"].tolist() == ["orl (memory_total=30)"]


def test_a_strategy_without_a_memory_ignores_it_and_says_so(run, capsys):
    ignoring = run(replay="l2", memory_total=30)
    assert "does not use memory_total" in capsys.readouterr().err
    assert ignoring.config["memory_total"] is None
    assert identity(ignoring) == identity(run(replay="l2"))


def test_resume_keeps_it(run):
    whole = run(replay="orl", memory_total=30)
    for name in ("result.json", "checkpoint.safetensors"):
        (whole.folder / name).unlink()
    again = cl_orl.resume(whole.folder, device="cpu", progress=False)
    assert (again.config, numbers(again)) == (whole.config, numbers(whole))


@pytest.mark.parametrize("command", ["run", "sweep"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memory=5", "--memory-total=5"], "Give only one of them"),
        (["--memory-total=0"], "--memory-total cannot be"),
        (["--set=memory_total=5"], "use --memory-total, not --set"),
    ],
)
def test_a_mistake_is_named(cli, tiny, command, flags, message):
    result = cli(command, "--dataset", tiny, "--replay=orl", *flags)
    assert (result.status, message in result.err) == (2, True)


def test_it_is_an_axis_of_a_sweep_whose_runs_share_their_first_task(tiny):
    grids = [{}, {"memory_total": [10, 20]}]
    content = {"dataset": str(tiny), "replay": "orl", "memory": 5, "grids": grids}
    Path("study.json").write_text(json.dumps(content))
    work = cl_orl.sweep(file="study.json", reference=False, dry_run=True, progress=False)["work"]
    assert work.tolist() == [
        "the first task of tiny td3_plus_bc none seed=0",
        "tiny td3_plus_bc orl memory=5 seed=0",
        "tiny td3_plus_bc orl memory_total=10 seed=0",
        "tiny td3_plus_bc orl memory_total=20 seed=0",
    ]

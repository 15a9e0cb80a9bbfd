import io
import json
import subprocess
import sys
from contextlib import redirect_stdout

import pytest

from tests.helpers import ROOT, SMALL_FLAGS

MEDIUM = ["--dataset", "cheetah_dir_medium"]


def test_the_table_goes_to_standard_output_and_all_else_to_standard_error(cli, tiny, tmp_path):
    result = cli("run", "--dataset", tiny, "--replay", "orl", "--steps", 5, *SMALL_FLAGS)
    (path,) = (tmp_path / "results" / "runs").glob("tiny-td3_plus_bc-orl-seed0-*/result.json")
    assert result.status == 0
    assert result.out.startswith("tiny (generated data): td3_plus_bc with replay orl, seed 0")
    assert f"{json.loads(path.read_text())['scores'][2][1]:.1f}" in result.out
    assert "10 updates: scores" in result.err
    assert str(path) in result.err


def test_a_terminal_gets_a_bar_with_the_time_left(cli, tiny, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = cli("run", "--dataset", tiny, "--steps", 200, *SMALL_FLAGS).err
    assert "cheetah_dir:1 (2 of 2)" in shown
    assert "left" in shown


def test_list_names_what_run_accepts(cli):
    assert json.loads(cli("list", "algorithms", "--json").out)[:3] == ["td3_plus_bc", "bc", "iql"]
    assert {"none", "orl", "bc", "independent", "joint"} <= set(
        json.loads(cli("list", "strategies", "--json").out)
    )
    for name in ("cheetah_dir_medium", "td3_plus_bc", "joint", "random_transition"):
        assert name in cli("list").out
        assert name in json.loads(cli("list", "--json").out)


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["run", "--dataset", "nope"]])
def test_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cl_orl", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "d3rlpy", "mujoco", "numpy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "cheetah_dir_meduim"], "Did you mean 'cheetah_dir_medium'?"),
        (["--dataset", "mine.json"], "no sequence file mine.json"),
        (["--dataset", ROOT / "LICENSE"], "not a JSON sequence file"),
        ([*MEDIUM, "--algo", "td3_bc"], "Did you mean 'td3_plus_bc'?"),
        ([*MEDIUM, "--replay", "ORLL"], "Did you mean 'orl'?"),
        ([*MEDIUM, "--replay", "mine.py:Mine"], "no file mine.py"),
        ([*MEDIUM, "--replay", "mine.py"], "mine.py:MyClass"),
        ([*MEDIUM, "--replay", f"{ROOT}/examples/hardest.py:Harder"], "Did you mean 'Hardest'?"),
        (
            [*MEDIUM, "--replay", "orl", "--select", "random_trans"],
            "Did you mean 'random_transition'?",
        ),
        (["--dataset", "hoper-medium-v2"], "Did you mean 'hopper-medium-v2'?"),
        ([*MEDIUM, "--source", "real"], "generated, none, official"),
        ([*MEDIUM, "--data-dir", "nowhere"], "--data-dir must be a folder"),
        ([*MEDIUM, "--memory", "0"], "--memory cannot be 0"),
        ([*MEDIUM, "--steps", "-5"], "--steps cannot be -5"),
        ([*MEDIUM, "--seed", "-1"], "--seed cannot be -1"),
        ([*MEDIUM, "--preset", "fast"], "'quick' or 'paper'"),
        ([*MEDIUM, "--tasks", "0,2"], "cheetah_dir has tasks 0 to 1"),
        ([*MEDIUM, "--tasks", "0,x"], "--tasks cannot be 'x'"),
        ([*MEDIUM, "--device", "gpu"], "auto, cpu, cuda"),
        ([*MEDIUM, "--device", "cuda:99"], "needs a GPU"),
        ([*MEDIUM, "--set", "algo.alpha"], "KEY=VALUE"),
        ([*MEDIUM, "--set", "algo.alpah=1"], "Did you mean 'algo.alpha'?"),
        ([*MEDIUM, "--set", "algo.alpha=much"], "algo.alpha cannot be 'much'"),
        ([*MEDIUM, "--set", "algo.alpha=nan"], "algo.alpha cannot be 'nan'"),
        ([*MEDIUM, "--set", "algo.gamma=1.5"], "algo.gamma cannot be '1.5'"),
        ([*MEDIUM, "--set", "algo.batch_size=0"], "algo.batch_size cannot be '0'"),
        ([*MEDIUM, "--set", "algo.actor_encoder_factory.hidden_units=99999"], "8192"),
        ([*MEDIUM, "--set", "algo.compile_graph=true"], "Unknown setting"),
        ([*MEDIUM, "--set", "heads=many"], "'per_task', 'single' or 'one_hot'"),
        ([*MEDIUM, "--set", "steps=5"], "use --steps"),
    ],
)
def test_a_mistake_exits_2_with_one_message_before_any_work(cli, tmp_path, arguments, message):
    result = cli("run", *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert not (tmp_path / "results").exists()


def test_an_unwritable_folder_is_named(cli, tiny):
    result = cli("run", "--dataset", tiny, "--out", tiny / "run")
    assert result.status == 2
    assert f"Cannot write to {tiny / 'run'}" in result.err


def test_divergence_exits_1_with_its_task_and_step(cli, tiny):
    result = cli("run", "--dataset", tiny, *SMALL_FLAGS, "--set", "algo.critic_learning_rate=1e30")
    assert result.status == 1
    assert "at step 1 of task 0, while learning cheetah_dir:0" in result.err


def test_a_name_that_the_terminal_cannot_encode_does_not_lose_the_table(cli, tiny):
    tiny.write_text(tiny.read_text().replace("tiny", "\\u00e9t\\u00e9"))
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    with redirect_stdout(terminal):
        cli("run", "--dataset", tiny, "--steps", 1, *SMALL_FLAGS)
    assert terminal.buffer.getvalue().startswith(rb"\xe9t\xe9 (generated data)")

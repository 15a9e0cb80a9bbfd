"""Repeated options, and the ways to type names, numbers and lists."""

import json
import re
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import cl_orl
from cl_orl.cli.main import app
from cl_orl.config.options import task_numbers
from tests.helpers import SMALL, SMALL_FLAGS, short_episodes

pytestmark = short_episodes


def options_of(command, path=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from options_of(inner, (*path, name))
    for option in command.params if path else ():
        if option.param_type_name == "option":
            yield path, option


def listed(dataset, **options):
    """The folders of a sweep's work, whose names have the digest of each run's identity."""
    options = {"reference": False, "dry_run": True, "progress": False} | options
    return cl_orl.sweep(dataset, **options)["folder"].tolist()


def labels(result):
    assert result.status == 0, result.err
    lines = [line for line in result.out.splitlines() if "first task" not in line]
    return [line.partition("tiny ")[2] for line in lines]


def test_no_command_lets_a_repeated_option_replace_its_earlier_value(cli):
    adding = set()
    for path, option in options_of(typer.main.get_command(app)):
        name = option.opts[0]
        if option.multiple:
            adding.add((*path, name))
            continue
        result = cli(*path, *([name] * 2 if option.is_flag else [name, "1", f"{name}=2"]))
        assert result.status == 2
        assert re.match(f"Error: {name}.* is given 2 times", result.err), (path, name)
    lists = ("--dataset", "--algo", "--replay", "--select", "--memory", "--seeds", "--set")
    assert adding >= {("sweep", name) for name in lists}
    assert {name for *path, name in adding if path == ["run"]} == {"--set"}


@pytest.mark.parametrize("second", ["heads=one_hot", "HEADS=one_hot", " heads =single"])
def test_run_refuses_two_values_for_one_setting(cli, tiny, second):
    flags = ("--steps", 1, "--set", "heads=single", "--set", second, *SMALL_FLAGS)
    result = cli("run", "--dataset", tiny, *flags)
    assert result.status == 2
    assert "heads is given" in result.err


def test_a_repeated_option_adds_values_to_a_sweep(cli, tiny):
    common = ("sweep", "--dataset", tiny, "--algo", "bc", "--dry-run", "--no-reference")
    units = "algo.encoder_factory.hidden_units"
    once = ["--replay=none,orl,l2", "--seeds=0,1,5", "--memory=5,6", "--set=heads=single,one_hot"]
    apart = ["--replay=none", "--replay=orl,l2", "--seeds=0-1", "--seed=5", "--memory=5"]
    apart += ["--memory=6", "--set=heads=single", "--set=Heads=one_hot"]
    found = labels(cli(*common, *apart, f"--set={units}=8,8", f"--set={units}=9"))
    assert found == labels(cli(*common, *once, f"--set={units}=[8,8],[9]"))
    assert len(found) == (1 + 2 + 1) * 3 * 2 * 2


def test_the_command_line_overrides_a_file_s_key_in_another_case(cli, tiny):
    content = {"set": {"eval_points": 1}, "grids": [{"set": {"EVAL_POINTS": 2}}]}
    Path("sweep.json").write_text(json.dumps(content | {"dataset": tiny.name}))
    found = labels(cli("sweep", "sweep.json", "--set=eval_points=3,4", "--dry-run"))
    assert {re.search(r"eval_points=(\d)", label)[1] for label in found} == {"3", "4"}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=4))
def test_a_range_has_both_its_ends_in_either_direction(pairs):
    text = ",".join(f"{a}-{b}" if a != b else str(a) for a, b in pairs)
    wanted = [sorted(range(min(a, b), max(a, b) + 1), reverse=a > b) for a, b in pairs]
    assert task_numbers(text) == [number for part in wanted for number in part]


def test_a_file_takes_ranges_and_powers_of_ten(tiny):
    content = {"seeds": ["0-2", 7], "steps": "1e1", "memory": [1e2, "2.5E2"], "replay": "ORL"}
    Path("sweep.json").write_text(json.dumps(content | {"set": {"replay_batch": "1e1"}}))
    usual = {"seeds": [0, 1, 2, 7], "steps": 10, "memory": [100, 250], "replay": "orl"}
    assert listed(tiny, file="sweep.json") == listed(tiny, **usual, set={"replay_batch": 10})


def test_any_spelling_is_the_same_run(cli, run, tiny):
    given = {"heads": "one_hot", "replay.ewc.alpha": 2, "logs": "none", "reward_scale": "range"}
    given |= {"algo.actor_encoder_factory.activation": "tanh", "replay_batch": 10}
    usual = run(replay="orl+ewc", select="max_reward", memory=100, set=given, out=None)
    flags = ["--algo=TD3_Plus_BC", "--replay=ORL+Ewc", "--select=Max_Reward", "--preset=Quick"]
    flags += ["--device=CPU", "--steps=2e1", "--memory=1E2"]
    settings = SMALL | given | {"replay_batch": "1e1", "algo.batch_size": "3.2e1"}
    flags += [f"--set={f'{key}={value}'.upper()}" for key, value in settings.items()]
    result = cli("run", "--dataset", tiny, *flags)
    assert "already finished" in result.err
    assert str(usual.folder) in result.err


@pytest.mark.parametrize("spell", [str.upper, str.lower])
def test_d3rlpy_s_names_and_types_take_any_case(tiny, spell):
    own = "algo.optim_factory.lr_scheduler_factory"
    given = {f"{own}.type": "cosine_annealing", f"{own}.T_max": "10,20"}
    other = {spell(key): spell(value) for key, value in given.items()}
    usual = listed(tiny, algo="d3rlpy:BC", set=given)
    assert listed(tiny, algo=spell("d3rlpy:BC"), set=other, device=spell("cpu")) == usual


class Capital(cl_orl.Replay):
    K: int = 1
    k: int = 1


def test_a_class_s_own_settings_keep_their_capitals(run, tiny):
    config = run(replay=Capital, steps=1, set={"Replay.K": "1e1", "replay.k": 3}).config
    assert (config["replay.K"], config["replay.k"]) == (10, 3)

    class Only(cl_orl.Replay):
        K: int = 1

    folders = listed(tiny, replay=["orl", Only], set={"replay.K": [1, 2]})
    assert [sum(name in folder for folder in folders) for name in ("-orl-", "-Only-")] == [1, 2]


@pytest.mark.parametrize("text", ["1.5e0", "1e-1", "1e999999999", "nan"])
def test_what_is_no_whole_number_is_refused(cli, tiny, text):
    for flag in (f"--steps={text}", f"--set=replay_batch={text}"):
        result = cli("run", "--dataset", tiny, flag)
        assert (result.status, repr(text) in result.err) == (2, True)


def test_list_takes_its_kind_in_any_case(cli):
    assert "packnet" in cli("list", "Strategies").out


def test_a_sweep_hands_capture_to_its_runs_and_it_changes_no_identity(cli, tiny, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "cl_orl.runs.prepared.PreparedRun.preflight",
        lambda self: seen.append(self.run.settings.general.capture),
    )
    without = listed(tiny, replay="none,orl", set={"Capture": "False"})
    assert set(seen) == {False}
    assert without == listed(tiny, replay="none,orl")

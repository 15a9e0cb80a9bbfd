"""`cl-orl resume`, and what a run checks before it goes on from a folder."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import cl_orl
from cl_orl import DivergedError, Replay, Strategy, UsageError
from cl_orl.algos.td3_plus_bc import TD3PlusBC
from tests.helpers import ROOT, eager_if_short, interrupted, numbers, short_episodes

pytestmark = [short_episodes, eager_if_short]

HARDEST = f"{ROOT}/examples/hardest.py:Hardest"


@pytest.fixture
def stopped(run):
    """Makes a run whole, and again into a folder where it stops within its second task."""

    def both(out="stopped", **options):
        options = {"steps": 120, "replay": "orl"} | options
        with interrupted(task=1):
            run(out=out, **options)
        return run(**options)

    return both


def test_a_run_keeps_its_own_settings_when_the_defaults_have_changed(stopped, cli, monkeypatch):
    whole = stopped(tasks=[1, 0, 1], seed=4, memory=30, set={"logs": "none", "reward_shift": -1})
    monkeypatch.setitem(
        TD3PlusBC.presets, "quick", {"steps": 7, "algo.alpha": 9, "reward_scale": 3}
    )
    monkeypatch.setattr(Replay, "alpha", 5.0)
    Path("tiny.json").unlink()
    result = cli("resume", "stopped")
    assert result.status == 0
    resumed = cl_orl.load_run("stopped")
    assert (numbers(resumed), resumed.config) == (numbers(whole), whole.config)
    assert not Path("stopped/training_logs").exists()
    assert cli("resume", "stopped").out == result.out


def test_a_run_keeps_its_threads_and_its_precision(stopped, monkeypatch):
    wide = {"algo.critic_encoder_factory.hidden_units": "128,128"}
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    whole = stopped(threads=2, set=wide)
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    resumed = cl_orl.resume("stopped", progress=False)
    assert (resumed.provenance["precision"], resumed.provenance["threads"]) == ("bfloat16", 2)
    assert numbers(resumed) == numbers(whole)


def test_a_plug_in_has_to_be_named_again_and_to_be_the_same(stopped):
    whole = stopped(replay=HARDEST)
    copy = Path(shutil.copy(ROOT / "examples/hardest.py", "hardest.py"))
    with pytest.raises(UsageError, match=r"--replay hardest.py:Hardest"):
        cl_orl.resume("stopped")
    copy.write_text(copy.read_text().replace("error.topk", "(-error).topk"))
    with pytest.raises(UsageError, match="the replay code is not the same"):
        cl_orl.resume("stopped", replay="hardest.py:Hardest")
    assert numbers(cl_orl.resume("stopped", replay=HARDEST)) == numbers(whole)


def test_no_module_that_the_folder_names_is_imported(stopped):
    stopped()
    Path("planted.py").write_text("")
    content = json.loads(Path("stopped/run.json").read_text())
    content["command"]["plan"]["entries"] = [{"env": "planted:Env-v0", "generate": "random"}]
    Path("stopped/run.json").write_text(json.dumps(content))
    with pytest.raises(UsageError, match="Give it again, with --dataset"):
        cl_orl.resume("stopped")
    assert "planted" not in sys.modules


def test_a_run_that_a_release_has_changed_is_finished_as_neither_s(stopped, run, monkeypatch):
    from cl_orl.code import revisions

    whole = stopped()
    monkeypatch.setattr(revisions, "CHANGES", [lambda config: True])
    resumed, new = cl_orl.resume("stopped"), run(steps=120, replay="orl")
    assert len(cl_orl.report(whole.folder, resumed.folder, new.folder)) == 3


def test_a_folder_without_a_run_is_named(cli):
    assert "has no run.json" in cli("resume", ".").err


@pytest.mark.parametrize("other", [{"seed": 1}, {"memory": 7}])
def test_another_run_s_checkpoint_is_refused(stopped, other):
    stopped(), stopped("other", **other)
    shutil.copy("other/checkpoint.safetensors", "stopped")
    with pytest.raises(UsageError, match="belongs to another run"):
        cl_orl.resume("stopped")


def test_missing_policies_are_restored_or_named(stopped, capsys):
    whole = stopped()
    shutil.rmtree("stopped/policies")
    resumed = cl_orl.resume("stopped")
    assert resumed.evaluate(after=None).tasks[0].mean_return == whole.returns[0][0]
    errors = capsys.readouterr().err
    assert whole.policies[1][0] in errors
    assert whole.policies[0][0] not in errors


def test_the_latest_policies_are_restored_between_two_tasks(run):
    with interrupted(task=0, updates=20):
        run(out="stopped")
    for file in Path("stopped/policies").iterdir():
        file.write_bytes(b"")
    resumed = cl_orl.resume("stopped")
    assert resumed.evaluate(after=0).tasks[0].mean_return == resumed.returns[1][0]


def test_a_diverged_run_is_reported_as_diverged(run):
    class Explodes(Strategy):
        def add_loss(self, update, group):
            return group.network.weights.sum() * float("nan")

    run(out="runs/fine")
    with pytest.raises(DivergedError):
        run(replay=Explodes, out="runs/nan")
    (problem,) = cl_orl.report("runs").attrs["left_out"]
    assert "diverged" in problem
    assert "loss was nan" in problem


def test_naming_the_default_selector_or_not_is_one_run(stopped, run):
    whole = stopped(select="random_transition")
    assert numbers(run(replay="orl", steps=120, out="stopped")) == numbers(whole)

"""Runs that commit 9b53ec5 finished, and the same runs stopped within their second task."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import cl_orl
from tests.helpers import ROOT

ARCHIVE = Path(__file__).with_name("format1_runs.tar.gz")
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("./expected.json"))
STATES = np.array([[0.6, 0.8, 1], [-1, 0, -2]], "f")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ARCHIVE, folder)
    return folder


@pytest.fixture
def copy_of(unpacked, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(
        unpacked, ".", ignore=lambda *_: ["finished", "stopped", "wrong"], dirs_exist_ok=True
    )
    return lambda folder, to=None: shutil.copytree(unpacked / folder, to or folder)


def assert_acts_as_released(run, name):
    for task, actions in enumerate(EXPECTED[name]["actions"]):
        policy = run.policy(task)
        torch.manual_seed(0)
        np.testing.assert_allclose(policy.predict(STATES), actions, atol=2e-3)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stopped_run_is_finished_as_that_release_would_have(copy_of, name, monkeypatch):
    # That release drew all its probes for a generative teacher, and so other random numbers.
    monkeypatch.setattr(cl_orl.Group, "label_for_one_use", cl_orl.Group.label)
    folder, replay = copy_of(f"stopped/{name}"), EXPECTED[name]["options"]["replay"]
    own = replay if ":" in replay else None
    run = cl_orl.resume(folder, dataset="sequence.json", replay=own, device="cpu", progress=False)
    assert_acts_as_released(run, name)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_finished_run_reports_evaluates_and_is_not_overwritten(copy_of, name):
    folder = copy_of(f"finished/{name}")
    run, before = cl_orl.load_run(folder), Path(folder, "result.json").read_bytes()
    assert_acts_as_released(run, name)
    assert cl_orl.report(folder)["performance"][0] == pytest.approx(run.metrics["performance"])
    assert run.evaluate(0).tasks[0].mean_return == pytest.approx(run.returns[-1][0], rel=1e-3)
    with pytest.raises(cl_orl.UsageError, match="holds another run"):
        cl_orl.run("sequence.json", out=folder, **EXPECTED[name]["options"])
    assert Path(folder, "result.json").read_bytes() == before


@pytest.mark.parametrize("name", ["td3_plus_bc-packnet", "iql-distill", "d3rlpy_ReBRAC-distill"])
@pytest.mark.parametrize("suffix", [".d3", ".pt2"])
def test_a_finished_run_exports(copy_of, name, suffix):
    import d3rlpy

    cl_orl.load_run(copy_of(f"finished/{name}")).export(f"policy{suffix}", task=0)
    if suffix == ".d3":
        actions = d3rlpy.load_learnable("policy.d3").predict(STATES)
    else:
        actions = torch.export.load("policy.pt2").module()(torch.from_numpy(STATES))
    np.testing.assert_allclose(actions, EXPECTED[name]["actions"][0], atol=1e-4)


def test_a_released_run_is_neither_reused_nor_pooled_with_runs_that_round_differently(copy_of):
    name = "td3_plus_bc-orl"
    folder, options = copy_of(f"finished/{name}", "runs/old"), EXPECTED[name]["options"]
    with pytest.raises(cl_orl.UsageError, match="holds another run"):
        cl_orl.run("sequence.json", out=folder, **options)
    cl_orl.run("sequence.json", out="runs/new", **options | {"seed": 4})
    assert len(cl_orl.report("runs")) == 2


def test_a_released_checkpoint_of_another_seed_is_refused(copy_of):
    folder = copy_of("stopped/td3_plus_bc-orl")
    owner = json.loads(Path(folder, "run.json").read_text())
    owner["identity"]["seed"] = 4
    Path(folder, "run.json").write_text(json.dumps(owner))
    with pytest.raises(cl_orl.UsageError, match="belongs to another run"):
        cl_orl.resume(folder, dataset="sequence.json")


@pytest.mark.parametrize(
    ("name", "replay", "heads"),
    [("packnet", "packnet", "single"), ("fading", "fading.py:Fading", "per_task")],
)
def test_a_wrong_result_of_that_release_is_not_reprinted(copy_of, name, replay, heads):
    options = EXPECTED["td3_plus_bc-none"]["options"]
    options = options | {"replay": replay, "set": options["set"] | {"heads": heads}}
    with pytest.raises(cl_orl.UsageError, match="holds another run"):
        cl_orl.run("sequence.json", out=copy_of(f"wrong/{name}"), **options)


@pytest.mark.parametrize("name", ["td3_plus_bc-none", "td3_plus_bc-ewc", "cql-agem", "fql-oer"])
def test_the_earlier_defaults_give_that_release_s_settings_again(copy_of, name):
    options, stored = EXPECTED[name]["options"], cl_orl.load_run(copy_of(f"finished/{name}"))
    earlier = json.loads((ROOT / "examples" / "earlier_defaults.json").read_bytes())
    settings = earlier[options["algo"]] | options["set"] | {"observation_scaling": "first_task"}
    settings |= {"replay.normalise": False, "replay_alpha": 1e6} if "ewc" in name else {}
    again = cl_orl.run("sequence.json", out="again", **options | {"set": settings})
    assert stored.config.items() <= again.config.items()
    if name != "fql-oer":  # Its teacher draws other probes.
        assert_acts_as_released(again, name)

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

ARCHIVE = Path(__file__).with_name("format1_runs.tar.gz")
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("./expected.json"))
STATES = np.array([[0.6, 0.8, 1], [-1, 0, -2]], "f")
REVISED = {"fql-oer"}
"""Their numbers changed just before that commit, and a result cannot say on which side it is."""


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
    monkeypatch.setattr(
        cl_orl.Group, "drift_from", lambda own, teacher, rows: own.drift(rows, teacher.label(rows))
    )
    folder, replay = copy_of(f"stopped/{name}"), EXPECTED[name]["options"]["replay"]
    own = replay if ":" in replay else None
    run = cl_orl.resume(folder, dataset="sequence.json", replay=own, device="cpu", progress=False)
    assert_acts_as_released(run, name)


@pytest.mark.usefixtures("_as_if_unrevised")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_finished_run_reports_evaluates_and_is_not_made_again(copy_of, name):
    folder = copy_of(f"finished/{name}")
    run, before = cl_orl.load_run(folder), Path(folder, "result.json").read_bytes()
    assert_acts_as_released(run, name)
    assert cl_orl.report(folder)["performance"][0] == pytest.approx(run.metrics["performance"])
    assert run.evaluate(0).tasks[0].mean_return == pytest.approx(run.returns[-1][0], rel=1e-3)
    if name in REVISED:
        with pytest.raises(cl_orl.UsageError, match="a release of cl-orl has changed"):
            cl_orl.run("sequence.json", out=folder, **EXPECTED[name]["options"])
    else:
        assert cl_orl.run("sequence.json", out=folder, **EXPECTED[name]["options"]) == run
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


@pytest.mark.usefixtures("_as_if_unrevised")
def test_new_seeds_of_an_unchanged_plug_in_join_the_released_ones(copy_of):
    name = "td3_plus_bc-keeper_Keeper"
    folder = copy_of(f"finished/{name}", "runs/old")
    cl_orl.run("sequence.json", out="runs/new", **EXPECTED[name]["options"] | {"seed": 4})
    assert len(cl_orl.report("runs")) == 1
    assert cl_orl.load_run(folder).config["seed"] == 3


def test_a_released_run_is_neither_reused_nor_pooled_with_runs_that_round_differently(copy_of):
    name = "td3_plus_bc-orl"
    folder, options = copy_of(f"finished/{name}", "runs/old"), EXPECTED[name]["options"]
    with pytest.raises(cl_orl.UsageError, match="a release of cl-orl has changed"):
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


@pytest.mark.usefixtures("_as_if_unrevised")
@pytest.mark.parametrize(
    ("name", "replay", "heads", "message"),
    [
        ("packnet", "packnet", "single", "heads=single"),
        ("fading", "fading.py:Fading", "per_task", "the replay code is not the same"),
    ],
)
def test_a_wrong_result_of_that_release_is_not_reprinted(copy_of, name, replay, heads, message):
    options = EXPECTED["td3_plus_bc-none"]["options"]
    options = options | {"replay": replay, "set": options["set"] | {"heads": heads}}
    with pytest.raises(cl_orl.UsageError, match=message):
        cl_orl.run("sequence.json", out=copy_of(f"wrong/{name}"), **options)

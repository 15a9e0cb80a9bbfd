"""Files written in a released format must keep opening. Never write these folders anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import cl_orl


@pytest.fixture(params=["format1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


def assert_acts_as_expected(run, stored):
    actions = [run.policy(task).predict(np.ones((1, 3), np.float32))[0] for task in (0, 1)]
    expected = json.loads((stored / "expected.json").read_text())["actions"]
    np.testing.assert_allclose(actions, expected, atol=1e-3)


def test_a_finished_run_opens_with_its_policies(stored):
    run = cl_orl.load_run(stored / "finished")
    assert "400 updates" in str(run)
    assert_acts_as_expected(run, stored)


def test_a_run_stopped_halfway_finishes(stored):
    run = cl_orl.resume(stored / "halfway", dataset=stored / "sequence.json", device="cpu")
    assert_acts_as_expected(run, stored)


def test_a_newer_format_asks_for_an_upgrade(stored):
    path = stored / "finished" / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(cl_orl.UsageError, match="Upgrade cl-orl"):
        cl_orl.load_run(path.parent)


@pytest.mark.parametrize("name", ["teacher", "iql", "combo", "rebrac", "diffusion_dice"])
def test_each_kind_of_learner_and_state_goes_on_from_its_checkpoint(name):
    """Each was stopped ten updates before the end. Task 0's policy is read from its file."""
    here = Path(__file__).parent
    shutil.copytree(here / "format1_learners", ".", dirs_exist_ok=True)
    expected = json.loads(Path(name, "expected.json").read_text())
    own = {key: x for key, x in expected["options"].items() if ".py:" in str(x)}
    run = cl_orl.resume(name, dataset=here / "format1" / "sequence.json", device="cpu", **own)
    for task, actions in enumerate(expected["actions"]):
        policy = run.policy(task, after=task)
        torch.manual_seed(0)
        np.testing.assert_allclose(policy.predict(np.ones((1, 3), "f"))[0], actions, atol=1e-3)

"""Files that release 0.2.0 wrote: runs that it finished, the same runs stopped, and a search."""

import json
import shutil
from pathlib import Path

import pytest

import cl_orl

ARCHIVE = Path(__file__).with_name("release_0_2_0.tar.gz")
NAMES = ["td3_plus_bc-orl", "bc-mixture", "iql-lora", "bc-packnet+router", "dt-bc"]
NAMES += ["td3_plus_bc-ewc"]  # With --online.


@pytest.fixture(autouse=True)
def _unpacked():
    shutil.unpack_archive(ARCHIVE)


@pytest.mark.parametrize("name", NAMES)
def test_a_finished_run_reports_and_its_policy_earns_the_stored_return(name):
    run = cl_orl.load_run(folder := Path("finished", name))
    assert cl_orl.report(folder)["performance"][0] == pytest.approx(run.metrics["performance"])
    assert run.evaluate(0).tasks[0].mean_return == pytest.approx(run.returns[-1][0], rel=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_a_stopped_run_is_finished_as_that_release_did(name):
    run = cl_orl.resume(f"stopped/{name}", dataset="sequence.json", device="cpu", progress=False)
    expected = json.loads(Path("finished", name, "result.json").read_bytes())["returns"][-1]
    assert list(run.returns[-1]) == pytest.approx(expected, rel=2e-3)


def test_a_search_s_sweep_file_and_trials_open():
    work = cl_orl.sweep(file="tuning/best.json", dry_run=True, reference=False, progress=False)
    assert work["work"].tolist() == ["pendulums bc l2 seed=0"]
    assert len(cl_orl.report("tuning/trials")) == 2

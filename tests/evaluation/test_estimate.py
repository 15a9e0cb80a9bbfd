"""Values from data alone, and finding that data again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cl_orl
from cl_orl import UsageError
from cl_orl.evaluation.fqe import Estimator
from tests.helpers import ROOT, make_columns, write_hdf5

GAMMA = 0.8
ROUGH = {"steps": 10, "gamma": 0.5}


def standing_still(rows=2000):
    """The state never changes, and a time limit comes every fifth step. reward = 3 + s + a"""
    stream = np.random.default_rng(0)
    states = stream.uniform(4, 6, (rows // 5, 1)).repeat(5, 0).astype("f")
    actions = (3 - 6 * stream.random((rows, 1)) ** 3).astype("f")
    return {
        "observations": states,
        "next_observations": states,
        "actions": actions,
        "rewards": (3 + states + actions)[:, 0],
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 5 == 4,
    }


def three_steps(rows=600):
    """Each step pays -100, and the third is terminal."""
    clock = (np.arange(rows) % 3).astype("f")[:, None]
    return standing_still(rows) | {
        "observations": clock,
        "next_observations": clock + 1,
        "rewards": np.full(rows, -100, "f"),
        "terminals": clock[:, 0] == 2,
        "timeouts": np.zeros(rows, bool),
    }


def test_estimates_match_closed_forms_in_the_data_s_own_rewards(run):
    still = standing_still()
    sequence = {"tasks": [{"data": three_steps()}, {"data": still}]}
    done = run(sequence, steps=2, set={"reward_scale": 0.1, "algo.gamma": GAMMA})
    ended, endless = cl_orl.load_run(done.folder, dataset=sequence).estimate(steps=700).tasks

    states = still["observations"]
    exact = (3 + states + done.policy(1).predict(states)).mean() / (1 - GAMMA)
    assert endless.estimated_value == pytest.approx(exact, rel=0.02)
    assert abs(still["rewards"].mean() / (1 - GAMMA) / exact - 1) > 0.06  # The data's own value.
    assert ended.estimated_value == pytest.approx(-100 * (1 + GAMMA + GAMMA**2), rel=0.02)


def test_an_old_run_s_estimates_are_labelled_and_repeatable(cli):
    stored = ROOT / "tests/stored/format1"
    command = ["evaluate", stored / "finished", "--fqe", "--fqe-steps", 10, "--gamma", 0.5]
    printed = cli(*command, "--data-dir", stored)
    assert "--fqe-steps is 200 or more" in printed.err
    table = printed.out
    found = json.loads(
        cli(*command, "--dataset", stored / "sequence.json", "--task=1", "--json").out
    )
    assert "Estimates, not measured returns" in table
    assert found["method"] == "fqe"
    assert table.split()[-1] == f"{found['tasks'][0]['estimated_value']:.4g}"


@pytest.mark.parametrize(("value", "doubted"), [(2.5, True), (-0.1, True), (1.9, False)])
def test_an_estimate_that_no_policy_could_reach_is_doubted(monkeypatch, caplog, value, doubted):
    stored = ROOT / "tests/stored/format1"  # Every reward there is 1.
    monkeypatch.setattr(Estimator, "value", lambda *_: value)
    cl_orl.load_run(stored / "finished", data_dir=stored).estimate(0, **ROUGH)
    assert ("Do not trust it" in caplog.text) == doubted


def test_moved_data_is_found_and_changed_data_is_refused(run):
    columns = make_columns(60, timeouts=[19, 39], successors=True)
    write_hdf5("old/inner/data.hdf5", columns)
    entry = {"data": "old/inner/data.hdf5", "part": {"by": "time", "index": 1, "of": 3}}
    done = run({"tasks": [entry]}, algo="diffusion_bc", steps=2)
    expected = done.estimate(**ROUGH)
    shutil.move("old", "new")
    moved = cl_orl.load_run(done.folder, data_dir="new")
    assert moved.estimate(**ROUGH) == expected

    write_hdf5("new/inner/data.hdf5", columns | {"rewards": 2 * columns["rewards"]})
    with pytest.raises(UsageError, match=r"data\.hdf5 does not give the data"):
        moved.estimate(**ROUGH)
    sequence = {"tasks": [entry | {"data": "new/inner/data.hdf5"}]}
    with pytest.raises(UsageError, match="No task of that sequence has the data"):
        cl_orl.load_run(done.folder, dataset=sequence).estimate(**ROUGH)


def test_generated_data_is_made_again_from_the_record_alone(run, tiny, monkeypatch):
    done = run(steps=2, tasks=[1], set={"eval_episodes": 1})
    expected = cl_orl.load_run(done.folder, dataset=tiny).estimate(**ROUGH)
    monkeypatch.setenv("CL_ORL_CACHE", str(Path("empty").absolute()))
    assert done.estimate(**ROUGH) == expected

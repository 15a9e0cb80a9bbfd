"""Forgetting without a simulator."""

import json

import numpy as np
import pandas as pd
import pytest

import cl_orl
from cl_orl import Strategy
from cl_orl.tasks.held_out import held_out_rows
from tests.helpers import eager_if_short, interrupted, make_columns, numbers, small_settings

pytestmark = eager_if_short

FAST = {"algo.learning_rate": 0.01, "heads": "one_hot"}


@pytest.fixture
def sites(cli):
    """A log of two sites, whose operators act in opposite ways, as a sequence file."""
    states = np.random.default_rng(0).normal(0, 0.3, (40, 26, 3)).cumsum(1)
    site = np.repeat([1, -1], 500)
    table = {f"obs_{i}": states[:, :-1, i].ravel() for i in range(3)}
    table |= {f"next_obs_{i}": states[:, 1:, i].ravel() for i in range(3)}
    table |= {"action": site * np.tanh(table["obs_0"]), "reward": table["obs_1"], "site": site}
    pd.DataFrame(table | {"episode": np.arange(1000) // 25}).to_csv("log.csv")
    return cli("data", "split", "log.csv", "--by=column", "--column=site", "--out=by").out.strip()


def test_fine_tuning_forgets_and_cloning_does_not(sites, in_this_process, cli):
    grid = {"algo": "bc", "replay": "none,bc", "steps": 300, "device": "cpu", "progress": False}
    cl_orl.sweep(sites, **grid, set=small_settings("bc") | FAST, out="runs")
    table = cl_orl.report("runs").set_index("replay")
    assert table.loc["none", "forgetting"] > 100
    assert table.loc["bc", "forgetting"] < 5
    assert table.loc["bc", "performance"] > 90
    assert set(table["measure"]) == {"action fit"}
    assert "by held-out action fit" in cli("report", "runs").out
    assert cli("report", "runs", "--out=report.html").status == 0


@pytest.mark.parametrize("algo", ["bc", "dt"])
def test_the_error_is_that_of_the_policy_on_rows_that_it_never_saw(sites, run, algo):
    class Sees(Strategy):
        def begin_task(self, task, learner):
            assert len(task.data) == 450

    done = run(sites, algo=algo, replay=Sees, steps=4)
    data = cl_orl.load_dataset("by/task-1.hdf5")
    rows, policy, actions = data.subset(held_out_rows(data, 0.1)), done.policy(1), []
    for place, state in enumerate(rows.observations):
        if algo == "bc":
            actions.append(policy.predict(state[None])[0])
            continue
        if place % 25 == 0:
            player = policy.as_stateful_wrapper(done.target_return(1))
        actions.append(player.predict(state, rows.rewards[place - 1] if place % 25 else 0.0))
    error = np.mean((np.array(actions) - rows.actions) ** 2)
    assert done.action_errors[-1][1] == pytest.approx(error, rel=1e-4)
    assert done.scores[-1][1] == pytest.approx(100 * (1 - error / rows.actions.var()), abs=0.01)
    assert done.returns[-1] == [None, None]
    assert "action fit (error) on" in str(done)


def test_it_resumes_from_its_folder(sites, run):
    with interrupted(task=1):
        run(sites, algo="bc", replay="joint", steps=110, out="cut")
    whole = run(sites, algo="bc", replay="joint", steps=110)
    assert numbers(cl_orl.resume("cut", device="cpu", progress=False)) == numbers(whole)


def test_fits_are_never_pooled_with_scores(run):
    for seed, share in enumerate((0, 0.3)):
        run(algo="bc", steps=2, seed=seed, set={"held_out": share}, out=f"runs/{seed}")
    assert cl_orl.report("runs")["n_seeds"].tolist() == [1, 1]


def test_of_a_few_episodes_the_ends_are_held_out():
    data = cl_orl.load_dataset(make_columns(30, timeouts=[9, 29], successors=True))
    assert np.flatnonzero(held_out_rows(data, 0.1)).tolist() == [9, 28, 29]


def test_fqe_fills_the_matrix(sites, run, cli):
    done = run(sites, algo="bc", steps=2)
    found = json.loads(
        cli(
            "evaluate", done.folder, "--fqe", "--matrix", "--fqe-steps=20", "--gamma=0.1", "--json"
        ).out
    )
    early, late = (
        done.estimate(0, after, steps=20, gamma=0.1).tasks[0].estimated_value for after in range(2)
    )
    assert [row[0] for row in found["values"]] == [None, early, late]
    assert found["metrics"]["forgetting"] == early - late

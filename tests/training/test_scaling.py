"""Rule 2: no task is handicapped by an earlier one's statistics, or depends on a later one's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Strategy
from cl_orl.data.moments import Moments
from cl_orl.strategies.distill import Distill
from cl_orl.strategies.generative import GenerativeReplay
from cl_orl.strategies.orl import Replay
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.scaling import Scaling
from tests.helpers import eager_if_short, interrupted, numbers, short_episodes, write_hdf5

pytestmark = [short_episodes, eager_if_short]

ROWS = 2000
MAPPING = np.random.default_rng(0).normal(size=(4, 2))
STILL = np.array([1, 1, 1e-3, 0])
"""The spread of each column in a task in which one barely moves and one never does."""


def states_of(spread, seed):
    return 5 + np.random.default_rng(seed).normal(size=(ROWS, 4)) * spread


def right_actions(states):
    return 0.8 * np.tanh(0.5 * (states - 5) @ MAPPING)


def sequence(*spreads, units=1.0):
    """Tasks without a simulator, whose actions are one function of the state."""
    tasks = []
    for place, spread in enumerate(spreads):
        states = states_of(spread, seed=int(np.sum(spread)))
        columns = {
            "observations": (states * units).astype("f"),
            "next_observations": (np.roll(states, -1, 0) * units).astype("f"),
            "actions": right_actions(states).astype("f"),
            "rewards": np.ones(ROWS, "f"),
            "terminals": np.zeros(ROWS, bool),
            "timeouts": np.arange(ROWS) % 100 == 99,
        }
        tasks.append({"data": str(write_hdf5(f"{place}-{np.sum(spread)}.hdf5", columns))})
    return {"tasks": tasks}


def error(done, task, spread=1.0, units=1.0):
    states = states_of(spread, seed=99)
    actions = done.policy(task).predict((states * units).astype("f"))
    return np.square(actions - right_actions(states)).mean()


def scaling(spreads, reach="all"):
    tasks = [
        SequenceTask("", None, "", None, {"observation_size": len(x), "action_size": 1}, moments)
        for x in spreads
        for moments in [Moments(np.zeros(len(x)), np.array(x, float))]
    ]
    return Scaling.of(tasks, "auto", reach)


@pytest.mark.parametrize("heads", ["per_task", "one_hot", "single"])
def test_a_task_is_learned_as_well_after_one_whose_columns_barely_move(run, heads):
    options = {"algo": "bc", "steps": 600}
    alone = error(run(sequence(np.ones(4)), set={"heads": heads}, **options), 0)
    both = sequence(STILL, np.ones(4))
    second = error(run(both, set={"heads": heads}, **options), 1)
    by_first = {"heads": heads, "observation_scaling": "first_task"}
    assert second < alone + 0.003 < 0.01 < error(run(both, set=by_first, **options), 1)


@pytest.mark.parametrize("heads", ["per_task", "single"])
def test_the_units_of_a_column_change_nothing(run, heads):
    units = np.array([2.0**12, 2.0**-24, 2.0**-8, 2.0**10])
    options = {"algo": "bc", "replay": "orl", "steps": 100, "set": {"heads": heads}}
    usual = run(sequence(STILL, np.ones(4)), **options)
    assert run(sequence(STILL, np.ones(4), units=units), **options).policies == usual.policies


def test_independent_learns_a_later_task_from_the_inputs_that_it_has_alone(run):
    seen = []

    class Watches(Strategy):
        def begin_task(self, task, learner):
            if task.is_last and task.steps == 20:
                seen.append(task.data.observations.clone())

    run(sequence(np.ones(4)), replay=Watches)
    run(sequence(STILL, np.ones(4)), replay=Watches)
    assert torch.equal(*seen)


def test_a_task_that_is_not_yet_learned_gets_the_latest_statistics():
    told = scaling([[1], [10], [100]], "unseen")
    by_stage = [[x.std.item() for x in told.scalers(latest)] for latest in (None, 0, 1, 2)]
    assert by_stage == [[1, 1, 1], [1, 1, 1], [1, 10, 10], [1, 10, 100]]


@given(
    st.lists(st.lists(st.sampled_from([0, 1e-4, 1, 3, 1e3]), min_size=1, max_size=3), min_size=2)
)
def test_a_shared_scale_bounds_every_task_and_ignores_later_ones(spreads):
    shared = scaling(spreads)
    for latest, own in enumerate(spreads):
        stds = [scaler.std for scaler in shared.scalers(latest)]
        assert all(np.array_equal(std[:1], stds[0][:1]) for std in stds)
        assert all((spreads[old] / stds[old] < 4.001).all() for old in range(latest + 1))
        so_far = scaling(spreads[: latest + 1]).scaler(latest, latest).std
        assert np.array_equal(stds[latest], so_far), own


def test_a_shared_scale_stays_as_it_is_for_tasks_of_about_one_size():
    assert scaling([[1, 2], [3, 0.1]]).change_at(1) is None
    assert scaling([[1, 2], [40, 0.1]]).change_at(1).tolist() == pytest.approx([0.1, 1])


def test_kept_rows_follow_a_scale_that_widens(run):
    raw = []

    class Watches(Replay):
        def end_task(self, task, learner):
            super().end_task(task, learner)
            raw.append(task.world.raw(self.memory.rows.observations))

    run(sequence(STILL, np.ones(4)), replay=Watches, set={"heads": "single"})
    torch.testing.assert_close(raw[-1], raw[-2], atol=1e-5, rtol=0)


@pytest.mark.parametrize("base", [Distill, GenerativeReplay])
def test_made_up_states_follow_a_scale_that_widens(run, base):
    spreads = []

    class Watches(base):
        def begin_task(self, task, learner):
            super().begin_task(task, learner)
            if task.index:
                rows = self.neighbours(self.memory.rows) if base is Distill else self.generated.rows
                spreads.append(float(task.world.raw(rows.observations)[:, 2].std()))

    run(sequence(STILL, np.ones(4)), algo="bc", replay=Watches, set={"heads": "single"})
    assert 2e-4 < spreads[-1] < 5e-3


@pytest.mark.parametrize("replay", ["joint", "distill", "mixture", "generative"])
def test_a_run_resumes_exactly_after_its_scale_has_widened(run, replay):
    tasks = sequence(STILL, np.ones(4), 30 * np.ones(4))
    options = {"replay": replay, "steps": 200, "set": {"heads": "single"}}
    with interrupted(1, 300):
        run(tasks, out="stopped", **options)
    assert numbers(run(tasks, out="stopped", **options)) == numbers(run(tasks, **options))


def test_a_carried_model_predicts_a_later_task_in_that_task_s_units(run):
    settings = {"replay_model": True, "algo.carried_model_steps": 200}
    done = run(sequence(STILL, np.ones(4)), algo="combo", set=settings)
    assert done.dynamics.holdout_error[1][1] < done.dynamics.no_change_error[1]

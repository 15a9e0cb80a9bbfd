"""One buffer for all tasks: what is evicted, what the engine enforces, and what is learned."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import KDTree

import cl_orl
from cl_orl import KeepsRows, Replay, Strategy, UsageError
from cl_orl.strategies.base.memory import equal_shares
from cl_orl.strategies.distill import gap_factor
from cl_orl.testing import check_strategy, miniature
from cl_orl.testing.small import settings_for
from tests.helpers import (
    ROOT,
    eager_if_short,
    interrupted,
    learn,
    make_learner,
    make_rows,
    make_task,
    make_world,
    numbers,
    short_episodes,
    small_settings,
    write_sequence,
)

pytestmark = [short_episodes, eager_if_short]

DERPP = f"{ROOT}/examples/derpp.py:DERPP"


def maker(replay, select=None, learner=None, **settings):
    """A function that makes the strategy as a run would."""
    chosen, learner = settings_for("bc", replay, select, settings), learner or make_learner("bc")
    return lambda: chosen.strategy.make(chosen.config, learner)


def tasks_of(sizes, total, steps=1, count=None):
    """Tasks as the engine shows them under `--memory-total`."""
    for index, rows in enumerate(sizes):
        budget = equal_shares(sizes[: index + 1], total)[-1]
        task = make_task(index, steps, count or len(sizes) + 1, rows, budget)
        yield replace(task, memory_total=total, world=make_world(task.data))


def after(tasks, strategy, learner=None):
    for task in tasks:
        strategy.end_task(task, learner)
    return strategy


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(1, 120))
def test_the_buffer_is_as_if_the_largest_task_gave_up_a_row_at_a_time(sizes, total):
    expected, strategy = [], Replay()
    for task in tasks_of(sizes, total):
        expected.append(len(task.data))
        while sum(expected) > total:
            expected[expected.index(max(expected))] -= 1
        strategy.end_task(task, None)
        memory = strategy.memory
        assert memory.sizes == expected
        assert task.budget == len(memory.newest()) > 0
        assert memory.rows.task_indices.bincount().tolist() == expected
        drawn = memory.sample(3 * len(memory.tasks)).task_indices
        assert drawn.bincount().tolist() == [3 * (size > 0) for size in expected]


@pytest.mark.parametrize("select", ["max_reward", "min_reward_mean", "max_reward_end", "coverage"])
def test_eviction_leaves_what_the_selector_would_have_chosen_with_the_smaller_share(select):
    strategy = after(tasks_of([500] * 3, 210), maker("orl", select)())
    first = make_task(0).data[strategy.selector.select(make_task(0), None, 70)]
    assert set(strategy.memory.of_task(0).rewards.tolist()) == set(first.rewards.tolist())


def test_eviction_leaves_whole_imagined_rollouts():
    learner = make_learner("bc", tasks=5)
    make = maker("orl", "generate", **{"select.generate_step": 5, "select.model_width": 8})
    rows = after(tasks_of([500] * 4, 40), make(), learner).memory.of_task(0)
    follows = (rows.next_observations[:-1] == rows.observations[1:]).all(1)
    assert follows.tolist() == [True] * 4 + [False] + [True] * 4


def test_the_prototypes_that_eviction_leaves_stand_better_for_the_data_than_random_rows():
    def distance(select):
        strategy = after(tasks_of([1000] * 6, 120), maker("orl", select)())
        kept = strategy.memory.of_task(0).observations
        return np.square(KDTree(kept).query(make_rows(1000).observations)[0]).mean()

    torch.manual_seed(0)
    ours, random = ([distance(s) for _ in range(9)] for s in ("prototypes", "random_transition"))
    assert np.mean(ours) < 0.95 * np.mean(random)


def test_a_reservoir_is_a_uniform_subset_of_the_whole_stream():
    torch.manual_seed(0)
    sizes, total, trials = [4, 30, 2, 12], 8, 600
    tasks, make = list(tasks_of(sizes, total)), maker("orl", "reservoir")
    memories = [after(tasks, make()).memory for _ in range(trials)]
    assert {len(memory.rows.rewards.unique()) for memory in memories} == {total}
    times_held = torch.cat([m.rows.rewards for m in memories]).unique(return_counts=True)[1]
    assert len(times_held) == sum(sizes)
    assert stats.chisquare(times_held.numpy()).pvalue > 0.01
    counts = np.array([memory.sizes for memory in memories])
    exact = stats.multivariate_hypergeom(sizes, total)
    np.testing.assert_allclose(counts.mean(0), exact.mean(), atol=0.15)
    np.testing.assert_allclose(np.cov(counts.T), exact.cov(), atol=0.2)


def test_every_row_of_a_reservoir_is_rehearsed_equally_often():
    torch.manual_seed(0)
    memory = after(tasks_of([100, 900], 50), maker("orl", "reservoir")()).memory
    drawn = memory.sample(20_000).rewards.unique(return_counts=True)[1]
    assert 0 < memory.sizes[0] < 15
    assert len(drawn) == 50
    assert stats.chisquare(drawn.numpy()).pvalue > 0.01


def test_with_a_memory_for_each_task_a_reservoir_is_a_random_sample_of_it(run):
    ours, random = (run(replay="orl", select=s) for s in ("reservoir", "random_transition"))
    assert ours.policies == random.policies


@pytest.mark.parametrize("total", [60, 500])
def test_distill_s_noise_widens_to_the_gaps_that_eviction_leaves(total):
    """With 500, the first task is kept whole at first, and has no gaps at all."""
    learner = make_learner("bc", tasks=7)
    strategy = after(tasks_of([500] * 6, total), maker("distill")(), learner)
    for task in range(6):
        kept = strategy.memory.of_task(task).observations
        exact = gap_factor(make_rows(500, task).observations, kept).square().sum()
        assert strategy.factors[task].square().sum() == pytest.approx(float(exact), rel=0.05)


@pytest.mark.parametrize(
    ("replay", "select", "total"),
    [
        ("orl", None, 15),
        ("orl", "reservoir", 15),
        ("bc", None, 1),
        ("oer", "siamese", 15),
        ("distill", None, 15),
        ("distill", None, 1),
        ("gem", None, 1),
        ("agem+distill", "max_match_end", 3),
        (f"{ROOT}/examples/hardest.py:Hardest", None, 15),
    ],
)
def test_it_keeps_the_total_resumes_and_is_captured(replay, select, total):
    assert not check_strategy(replay, select=select, algos=["bc"], set={"memory_total": total})


@pytest.mark.parametrize("replay", ["bc", "gem", "distill"])
def test_a_reservoir_may_take_no_row_of_a_task(replay):
    torch.manual_seed(0)
    learner = make_learner("bc", tasks=4)
    strategy = maker(replay, "reservoir", learner)()
    for task in tasks_of([5000, 2, 50], 3, steps=3):
        learn(learner, strategy, task)
    assert strategy.memory.sizes == [3, 0, 0]
    assert list(strategy.memory.rows.labels) == ["actor"] * (replay == "bc")
    assert learner.actor.weights.isfinite().all()


def test_a_total_that_holds_everything_is_the_same_as_a_memory_that_does(run):
    assert run(replay="bc", memory_total=5000).policies == run(replay="bc", memory=600).policies


def test_a_run_gives_the_same_numbers_alone_resumed_and_in_a_sweep(run, tmp_path, in_this_process):
    three = write_sequence(tmp_path / "three.json", 0, 1, 0)
    options = {"algo": "bc", "replay": "distill", "select": "reservoir", "steps": 4, "threads": 1}
    alone = run(three, memory_total=30, **options)
    with interrupted(task=1):
        run(three, memory_total=30, out=tmp_path / "stopped", **options)
    assert numbers(cl_orl.resume(tmp_path / "stopped", progress=False)) == numbers(alone)
    small = {key: [value] for key, value in small_settings("bc").items()}
    options |= {"set": small, "device": "cpu", "progress": False, "out": tmp_path / "sweep"}
    cl_orl.sweep(three, memory_total=[1, 30], **options)
    swept = [cl_orl.load_run(path.parent) for path in options["out"].glob("*/result.json")]
    by_total = {one.config["memory_total"]: numbers(one) for one in swept}
    assert by_total[30] == numbers(alone) != by_total[1]


class NeverEvicts(KeepsRows):
    def end_task(self, task, learner):
        self.memory.add(task.data.subset(task.budget))


class NeverEvictsTensors(Strategy):
    def end_task(self, task, learner):
        self.kept = [*getattr(self, "kept", []), task.data.subset(task.budget).actions]


@pytest.mark.parametrize("replay", [NeverEvicts, NeverEvictsTensors])
def test_a_strategy_that_does_not_evict_is_refused(replay):
    miniature.learn(settings_for("bc", replay, None, {}))
    with pytest.raises(UsageError, match=r"30 transitions after task 1, but --memory-total .* 20"):
        miniature.learn(settings_for("bc", replay, None, {"memory_total": 20}))


def test_a_draw_from_a_task_with_no_rows_left_says_what_to_do():
    memory = after(tasks_of([5, 5, 5], 2), Replay()).memory
    assert memory.tasks == [1, 2]
    with pytest.raises(UsageError, match=r"no rows of task 0.*memory\.tasks"):
        memory.sample_task(0, 4)


def errors(replay, select=None, **settings):
    """The mean error on two old tasks' unseen states, and that on the third task's."""
    torch.manual_seed(0)
    learner, found = make_learner("bc", learning_rate=3e-3), []
    strategy = maker(replay, select, learner, **settings)()
    for task in tasks_of([1000] * 3, 200, steps=250, count=3):
        learn(learner, strategy, task)
    for task in range(3):
        unseen = make_rows(500, task, seed=1)
        found.append((learner.act(unseen.observations, task) - unseen.actions).square().mean())
    return float(found[0] + found[1]) / 2, float(found[2])


@pytest.fixture(scope="module")
def forgotten():
    return errors("none")[0]


@pytest.mark.parametrize(
    ("replay", "select", "settings"),
    [
        ("orl", "reservoir", {"replay_alpha": 1}),
        ("bc", None, {}),
        ("distill", None, {"replay_alpha": 1}),
        (DERPP, None, {}),
        (DERPP, None, {"replay.beta": 0}),
        (DERPP, None, {"replay_alpha": 0, "replay.beta": 1}),
    ],
    ids=["orl", "bc", "distill", "DER++", "DER++'s outputs alone", "DER++'s replay alone"],
)
def test_it_forgets_less_than_fine_tuning_and_still_learns(replay, select, settings, forgotten):
    old, new = errors(replay, select, **settings)
    assert old < forgotten / 4
    assert new < 0.25 * make_rows(500, 2).actions.var()


def test_derpp_passes_the_checks_and_rehearses_no_more_than_replay_batch(run):
    assert not check_strategy(DERPP, algos=["td3_plus_bc", "diffusion_bc", "d3rlpy:TD3PlusBC"])
    for rows in (1, 17):
        result = run(replay=DERPP, memory_total=50, steps=4, set={"replay_batch": rows})
        assert result.cost["rehearsed_rows"] == rows

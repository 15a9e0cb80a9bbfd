from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Selector
from cl_orl.strategies.base.memory import Memory, WholeTasks
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from tests.helpers import make_rows


def filled(sizes):
    memory = Memory()
    for task, size in enumerate(sizes):
        memory.add(make_rows(size, task))
    return memory


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 70))
def test_a_draw_is_even_over_tasks_whatever_their_sizes(sizes, count):
    torch.manual_seed(0)
    rows = filled(sizes).sample(count)
    per_task = rows.task_indices.bincount(minlength=len(sizes))
    assert per_task.sum() == count
    assert per_task.max() - per_task.min() <= 1
    for task, size in enumerate(sizes):
        own = make_rows(size, task).rewards
        assert torch.isin(rows.rewards[rows.task_indices == task], own).all()


def test_with_more_tasks_than_rows_in_a_draw_every_row_still_gets_its_turn():
    torch.manual_seed(0)
    memory = filled([2] * 5)
    drawn = torch.cat([memory.sample(2).rewards for _ in range(1000)])
    counts = drawn.unique(return_counts=True)[1]
    assert len(counts) == 10
    assert counts.min() > 150


def test_tasks_of_one_size_are_drawn_from_as_tasks_of_several_are():
    equal, unequal = filled([6, 0, 6, 6]), filled([6, 0, 6, 7])
    drawn = []
    for memory in (equal, unequal):
        torch.manual_seed(0)
        rows = memory.sample(90)
        drawn.append(rows.rewards[rows.task_indices < 3])
    assert len(drawn[0]) == 60
    assert torch.equal(*drawn)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12))
def test_whole_tasks_are_held_as_any_rows_are_and_moved_once_at_most(sizes):
    whole, plain, places = WholeTasks(sum(sizes) + 8 * len(sizes)), Memory(), set()
    for task, size in enumerate(sizes):
        rows = make_rows(size + 8, task)
        for memory in (whole, plain):
            memory.add(replace(rows, extras={"returns": 2 * rows.rewards}))
        ours, expected = (x.rows.columns | x.rows.extras for x in (whole, plain))
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)
        assert torch.equal(whole.rows.task_indices, plain.rows.task_indices)
        assert getattr(whole.rows.task, "count", 1) == task + 1
        assert whole.rows.nbytes == plain.rows.nbytes
        places.add(whole.rows.observations.untyped_storage())
    assert len(places) <= 2
    assert whole.rows.rewards.untyped_storage().nbytes() <= 4 * len(whole)


def test_rows_keep_their_weights_through_later_tasks():
    memory, by_row = Memory(), torch.tensor([2.0, 3.0])
    for task, weight in enumerate([by_row, 1.0, 0.5, torch.tensor(4.0)]):
        memory.add(make_rows(2, task).weighted(weight))
    assert memory.rows.weights.tolist() == [2, 3, 1, 1, 0.5, 0.5, 4, 4]
    assert memory.sample_task(2, 3).weights.tolist() == [0.5] * 3


@pytest.mark.parametrize("replay", ["orl", "bc", "distill"])
def test_rows_of_no_weight_are_not_rehearsed(replay):
    class Weightless(Selector):
        def select(self, task, learner, budget):
            return task.data[:budget].weighted(0.0)

    weights = learn(settings_for("bc", replay, Weightless, {})).weights
    torch.testing.assert_close(weights, learn(settings_for("bc", "none", None, {})).weights)

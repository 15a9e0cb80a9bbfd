import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl.strategies.memory import Memory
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

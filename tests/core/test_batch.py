import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Batch
from tests.helpers import make_rows


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 10))
def test_an_extended_batch_adds_the_weighted_mean_of_the_extra_rows(first, second, alpha):
    current, extra = make_rows(first, task=1), make_rows(second, task=0)
    joined = current.extended(extra.weighted(alpha))
    expected = current.rewards.mean() + alpha * extra.rewards.mean()
    assert float(joined.average(joined.rewards)) == pytest.approx(float(expected), abs=1e-4)
    assert joined.task_indices.tolist() == [1] * first + [0] * second


@given(st.lists(st.integers(0, 5), min_size=1, max_size=6, unique=True))
def test_task_mean_is_the_mean_within_each_task(tasks):
    parts = [make_rows(3 + task, task) for task in tasks]
    joined = Batch.concatenate(parts)
    expected = torch.cat([part.rewards.mean().expand(len(part)) for part in parts])
    torch.testing.assert_close(joined.task_mean(joined.rewards), expected)


def test_rows_are_chosen_by_indices_masks_and_slices_and_are_copies():
    rows = make_rows(5)
    for choice in (torch.tensor([1, 2]), [1, 2], slice(1, 3), torch.tensor([0, 1, 1, 0, 0]) > 0):
        assert torch.equal(rows[choice].actions, rows.actions[1:3])
        assert rows[choice].actions.untyped_storage().nbytes() == 2 * 2 * 4


def test_a_loss_that_would_broadcast_is_refused():
    rows = make_rows(4).weighted(torch.ones(4))
    with pytest.raises(ValueError, match="one loss per row"):
        rows.average(torch.ones(4, 1))

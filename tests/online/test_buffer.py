import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Batch
from cl_orl.core.sampler import REMAINING
from cl_orl.training.online.buffer import Buffer


def numbered(start, stop):
    column = torch.arange(start, stop).float()
    return Batch(column[:, None], column[:, None], column, column[:, None], column, 0)


@given(
    st.integers(1, 9),
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.sampled_from([None, 0.25, 1.0]),
)
def test_it_draws_every_row_that_has_been_written_and_no_other(old, pieces, share):
    buffer, stream, new = Buffer(numbered(0, old), 4000, 20, share), torch.Generator(), 0
    for size in pieces:
        buffer.write(new, numbered(old + new, old + new + size))
        new += size
        batch = buffer.sample(0, stream.manual_seed(0))
        assert set(batch.rewards.tolist()) == set(range(old * (share == 1), old + new))
        assert abs((batch.rewards >= old).float().mean() - (share or new / (old + new))) < 0.04
        assert abs(batch.extras[REMAINING][0] - (1 - new / 20)) < 1e-6

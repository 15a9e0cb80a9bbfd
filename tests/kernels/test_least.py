import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_orl.kernels.launch import kernels_on
from cl_orl.kernels.least import PANEL, least_product
from tests.kernels.test_products import at_a_cliff


@settings(max_examples=40, deadline=None)
@given(*(st.integers(1, most) for most in (3, 14, 35, 3)), st.sampled_from([1, 16]))
def test_it_is_the_least_of_the_plain_product(members, rows, inner, runs, panels):
    left, right = at_a_cliff(members, rows, inner), at_a_cliff(inner, runs * panels * PANEL)
    expected = (left @ right).unflatten(2, (-1, panels, PANEL)).amin((0, 3)).flatten(1)
    torch.testing.assert_close(least_product(left, right, panels), expected)


@pytest.mark.parametrize("panels", [1, 16])
def test_threads_change_no_number(panels):
    left, right = torch.randn(2, 7, 20), torch.randn(20, 17 * 16 * PANEL)
    alone = least_product(left, right, panels)
    with kernels_on(2):
        assert torch.equal(least_product(left, right, panels), alone)

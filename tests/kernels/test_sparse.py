import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_orl.kernels import sparse
from cl_orl.kernels.launch import kernels_on
from cl_orl.nets.products import product


def laid_out(tensor, transposed):
    return tensor.mT.contiguous().mT if transposed else tensor


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    members=st.integers(1, 3),
    rows=st.sampled_from([1, 7, 64, 300]),
    inner=st.sampled_from([1, 13, 64, 100, 321]),
    columns=st.sampled_from([128, 256]),
    density=st.sampled_from([0.0, 0.1, 0.5, 1.0]),
    flags=st.lists(st.booleans(), min_size=6, max_size=6),
    threads=st.sampled_from([1, 3]),
)
def test_skipping_zeros_changes_no_number(members, rows, inner, columns, density, flags, threads):
    torch.manual_seed(0)
    left = torch.randn(members, rows, inner) * (torch.rand(members, rows, inner) < density)
    right, bias, gate = (torch.randn(members, size, columns) for size in (inner, 1, rows))
    factors = laid_out(left, flags[0]), laid_out(right, flags[1]), bias if flags[2] else None
    assert sparse.suits(right)

    def result(**hint):
        sums = torch.ones_like(bias) if flags[3] else None
        with kernels_on(threads):
            options = {"relu": flags[4], "gate": gate if flags[5] else None, "sums": sums}
            return product(*factors, **options, **hint), sums

    torch.testing.assert_close(result(mostly_zero="left"), result(), rtol=0, atol=0)


@pytest.mark.parametrize("odd", [math.nan, math.inf])
def test_a_value_that_has_diverged_is_not_skipped(odd):
    left = torch.zeros(1, 3, 64)
    left[0, 1, 63] = odd
    with kernels_on(1):
        found = product(left, torch.ones(1, 64, 128), relu=True, mostly_zero="left")
    assert found.isfinite().all(2).tolist() == [[True, False, True]]


@pytest.mark.parametrize("shape", [(2, 128, 77, 256), (1, 256, 256, 128), (2, 26, 64, 128)])
def test_a_weight_s_gradient_can_skip_the_zeros_of_its_right_factor(shape):
    torch.manual_seed(0)
    members, rows, inner, columns = shape
    left, right = torch.randn(members, inner, rows).mT, torch.randn(members, inner, columns).relu()
    sums = torch.ones(members, 1, columns)
    with kernels_on(3):
        found = product(left, right, sums=sums, mostly_zero="right")
        assert torch.equal(found, product(left, right))
    torch.testing.assert_close(sums, right.sum(1, keepdim=True))

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_orl.kernels.launch import kernels_on
from cl_orl.kernels.stand_ins import stand_in

aten = torch.ops.aten
ODD = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-42, 3e38])
CALLS = {
    "add": lambda x, y: (aten.add.Tensor, x, y),
    "add a number": lambda x, y: (aten.add.Tensor, x, 0.1),
    "sub": lambda x, y: (aten.sub.Tensor, x, y),
    "rsub": lambda x, y: (aten.rsub.Scalar, x, 1),
    "mul": lambda x, y: (aten.mul.Tensor, x, y),
    "mul by a number": lambda x, y: (aten.mul.Scalar, x, 0.99),
    "div": lambda x, y: (aten.div.Tensor, x, y),
    "div by a number": lambda x, y: (aten.div.Scalar, x, 6),
    "neg": lambda x, y: (aten.neg.default, x),
    "abs": lambda x, y: (aten.abs.default, x),
    "reciprocal": lambda x, y: (aten.reciprocal.default, x),
    "square": lambda x, y: (aten.pow.Tensor_Scalar, x, 2),
    "clamp": lambda x, y: (aten.clamp.default, x, -0.5, 0.3),
    "clamp_min": lambda x, y: (aten.clamp_min.default, x, 1e-8),
    "clamp_max": lambda x, y: (aten.clamp_max.default, x, 0),
    "clamp by tensors": lambda x, y: (aten.clamp.Tensor, x, y, y + 1),
    "maximum": lambda x, y: (aten.maximum.default, x, y),
    "minimum": lambda x, y: (aten.minimum.default, x, y),
    "relu's slope": lambda x, y: (aten.threshold_backward.default, y.expand_as(x), x, 0),
    "mse": lambda x, y: (aten.mse_loss.default, x, y.expand_as(x), 0),
    "mse's slope": lambda x, y: (aten.mse_loss_backward.default, x * 3, x, y.expand_as(x), 0),
    "clone": lambda x, y: (aten.clone.default, x),
    "cat": lambda x, y: (aten.cat.default, [x, y.expand_as(x)], -1),
    "stack": lambda x, y: (aten.stack.default, [x, y.expand_as(x)]),
    "amin": lambda x, y: (aten.amin.default, torch.stack([x, y.expand_as(x)]), [0]),
    "sum": lambda x, y: (aten.sum.dim_IntList, torch.stack([x, y.expand_as(x)], 1), [1], True),
    "slice": lambda x, y: (aten.slice_backward.default, x, [len(x) + 3, x.shape[1]], 0, 1, -2, 1),
    "select": lambda x, y: (aten.select_backward.default, x, [3, *x.shape], 0, 1),
    "rows": lambda x, y: (aten.index_select.default, x.contiguous(), 0, torch.arange(40) % len(x)),
}


def replayed(op, *args, **kwargs):
    """What the stand-in writes, or None without one, and what PyTorch gives."""
    expected = op(*args, **kwargs)
    out = torch.ones_like(expected)
    with kernels_on(1):
        launch = stand_in(op, args, kwargs, [out])
    return launch and (launch(), out)[1], expected


@st.composite
def operands(draw):
    """Two matrices in any layout, of which the second broadcasts to the first."""
    stream = torch.Generator().manual_seed(draw(st.integers(0, 1000)))

    def matrix(rows, columns):
        values = torch.randn(2 * rows * (columns + 1), generator=stream)
        values[torch.randint(len(values), ODD.shape, generator=stream)] = ODD
        strides = draw(
            st.sampled_from([(columns, 1), (columns + 1, 1), (1, rows), (2 * columns, 2)])
        )
        return values.as_strided((rows, columns), strides)

    shape = draw(st.integers(1, 9)), draw(st.integers(1, 40))
    return matrix(*shape), matrix(*(draw(st.sampled_from([size, 1])) for size in shape))


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(operands())
def test_a_stand_in_gives_pytorch_s_very_numbers(name, pair):
    torch.testing.assert_close(*replayed(*CALLS[name](*pair)), rtol=0, atol=0, equal_nan=True)


def test_operations_in_place_change_only_their_view():
    values = torch.arange(12.0).view(3, 4)
    calls = [
        (aten.zero_.default, [values[:, 0]]),
        (aten.copy_.default, [values[:, 1], torch.tensor(7.0)]),
        (aten.add_.Tensor, [values[1], 1]),
    ]
    with kernels_on(1):
        for op, args in calls:
            stand_in(op, args, {}, [])()
    assert values.tolist() == [[0, 7, 2, 3], [1, 8, 7, 8], [0, 7, 10, 11]]


X = torch.linspace(-2, 2, 12).view(3, 4)


@pytest.mark.parametrize(
    ("op", "args", "kwargs"),
    [
        (aten.add.Tensor, [X, X], {"alpha": 3}),
        (aten.rsub.Scalar, [X, 1, 3], {}),
        (aten.div.Tensor_mode, [X, X], {"rounding_mode": "floor"}),
        (aten.mul.Tensor, [X, X > 0], {}),
        (aten.mul.Tensor, [X, X.double()], {}),
        (aten.clamp.default, [X, None, 1], {}),
        (aten.pow.Tensor_Scalar, [X, 3], {}),
        (aten.pow.Scalar, [2, X], {}),
        (aten.mse_loss.default, [X, -X], {}),
        (aten.mse_loss.default, [X, -X, 2], {}),
        (aten.sum.default, [X], {}),
        (aten.sum.dim_IntList, [X, [0]], {}),
        (aten.index_select.default, [X, 1, torch.tensor([2, 0, 1])], {}),
        (aten.index_select.default, [X, 0, torch.tensor([2, 0], dtype=torch.int32)], {}),
        (aten.cat.default, [[X, torch.empty(0)], 1], {}),
    ],
)
def test_other_forms_of_an_operation_are_left_to_pytorch(op, args, kwargs):
    assert replayed(op, *args, **kwargs)[0] is None


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_a_row_that_is_not_there_raises_pytorch_s_error(index):
    indices, out = torch.tensor([0, 1]), torch.zeros(2, 4)
    with kernels_on(1):
        launch = stand_in(aten.index_select.default, [X, 0, indices], {}, [out])
    indices[1] = index
    with pytest.raises(IndexError):
        launch()
    indices[1] = 2
    launch()
    assert torch.equal(out, X[::2])

import ctypes
import math
import mmap
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cl_orl.kernels.launch import Kernel, kernels_on
from cl_orl.kernels.routes import install
from cl_orl.nets.products import MULTIPLIES_IN, product
from cl_orl.training.devices import cpu_threads
from tests.helpers import ROOT

SIZES = st.sampled_from([1, 2, 5, 7, 15, 16, 17, 31, 33, 48, 63, 65, 128, 130, 256, 257, 385, 513])


def at_a_cliff(*shape):
    """Random numbers that end where memory does: touching anything past them is fatal."""
    size = 4 * math.prod(shape)
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, usable + mmap.PAGESIZE)
    values = torch.frombuffer(memory, dtype=torch.float32, count=size // 4, offset=usable - size)
    end = ctypes.c_void_p(values.data_ptr() + size)
    assert ctypes.CDLL(None).mprotect(end, mmap.PAGESIZE, 0) == 0
    return values.view(shape).normal_()


def factor(members, rows, columns, layout):
    if layout == "transposed":
        return at_a_cliff(members, columns, rows).mT
    if layout == "shared":
        return at_a_cliff(rows, columns).expand(members, -1, -1)
    if layout == "repeated":
        return at_a_cliff(members, rows, 1).expand(-1, -1, columns)
    if layout == "strided":
        return at_a_cliff(members, rows, 2 * columns)[..., 1::2]
    return at_a_cliff(members, rows, columns + (layout == "inset"))[..., -columns:]


LAYOUTS = st.sampled_from(["plain", "transposed", "shared", "inset", "repeated", "strided"])


@settings(max_examples=150)
@given(
    members=st.integers(1, 3),
    sizes=st.tuples(SIZES, SIZES, SIZES),
    layouts=st.tuples(LAYOUTS, LAYOUTS),
    dtype=st.sampled_from(MULTIPLIES_IN),
    parts=st.sets(st.sampled_from(["bias", "relu", "gate", "sums"])),
    hint=st.sampled_from([None, "left", "right"]),
)
def test_a_product_equals_that_of_its_rounded_factors_in_float64(
    members, sizes, layouts, dtype, parts, hint
):
    torch.manual_seed(0)
    rows, inner, columns = sizes
    left, right = (
        factor(members, rows, inner, layouts[0]),
        factor(members, inner, columns, layouts[1]),
    )
    shapes = {"bias": 1, "gate": rows, "sums": 1}
    given = {k: at_a_cliff(members, n, columns) for k, n in shapes.items() if k in parts}
    wider = at_a_cliff(members, rows, columns + 1)
    beside = wider[..., 0].clone()
    with kernels_on(3):
        options = {"dtype": dtype, "relu": "relu" in parts, "mostly_zero": hint}
        product(left, right, out=wider[..., 1:], **options, **given)
    expected = left.to(dtype).double() @ right.to(dtype).double() + given.get("bias", 0)
    expected = expected.relu() if "relu" in parts else expected
    expected = expected * (given["gate"] > 0) if "gate" in parts else expected
    close = {"rtol": 1e-5, "atol": 2e-6 * inner, "check_dtype": False}
    torch.testing.assert_close(wider[..., 1:], expected, **close)
    assert torch.equal(wider[..., 0], beside)
    if "sums" in parts:
        torch.testing.assert_close(given["sums"], right.double().sum(1, keepdim=True), **close)


@pytest.mark.parametrize("dtype", MULTIPLIES_IN)
def test_a_nan_reaches_its_own_results_through_a_relu_and_no_others(dtype):
    left, right = torch.randn(1, 9, 19), torch.randn(1, 19, 21)
    left[0, 3, 18] = right[0, 0, 20] = math.nan
    with kernels_on(1):
        found = product(left, right, dtype=dtype, relu=True)
    assert torch.equal(found.isnan(), (left @ right).isnan())


@pytest.mark.usefixtures("launches")
def test_factors_that_do_not_fit_are_refused():
    with cpu_threads(1):
        with pytest.raises(RuntimeError, match="Expected size"):
            product(torch.zeros(1, 4, 5), torch.zeros(1, 6, 7))
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.zeros(100, 100) @ torch.zeros(101, 100)
        with pytest.raises(RuntimeError, match="must match"):
            torch.addmm(torch.zeros(99), torch.zeros(100, 100), torch.zeros(100, 100))


@pytest.fixture
def launches(monkeypatch):
    install()
    monkeypatch.setattr("cl_orl.kernels.routes.ROUTED", True)
    found, bind = [], Kernel.bind
    monkeypatch.setattr(Kernel, "bind", lambda *given: found.append(given) or bind(*given))
    return found


def test_an_ordinary_module_trains_through_the_kernel(launches):
    module, inputs = torch.nn.Linear(90, 70), torch.randn(80, 90, requires_grad=True)

    def gradients():
        return torch.autograd.grad(module(inputs).square().mean(), [inputs, *module.parameters()])

    with cpu_threads(1):
        routed = gradients()
    assert len(launches) == 3
    torch.testing.assert_close(routed, gradients())
    assert len(launches) == 3


@pytest.mark.parametrize(
    "multiply",
    [
        lambda a, b, c: torch.addmm(c[0], a[0], b[0]),
        lambda a, b, c: torch.addmm(c[0, :, :1], a[0], b[0]),
        lambda a, b, c: torch.addmm(c[0, 0, 0], a[0], b[0]),
        lambda a, b, c: torch.addmm(c[0].T, a[0], b[0], beta=0.5, alpha=2),
        lambda a, b, c: torch.baddbmm(c[:, :1], a.mT, b),
        lambda a, b, c: torch.baddbmm(c[0], a, b.mT),
        lambda a, b, c: a[:, :, :1].expand_as(a) @ b,
        lambda a, b, c: a @ b[:, :1].expand_as(b),
        lambda a, b, c: a[:, :, :0] @ b[:, :0],
        lambda a, b, c: torch.einsum("mij,mkj->mik", a, b),
        lambda a, b, c: torch.func.vmap(torch.mm)(a, b),
    ],
)
@pytest.mark.usefixtures("launches")
def test_every_form_of_product_keeps_its_meaning_within_a_run(multiply):
    tensors = torch.randn(3, 2, 64, 64)
    with cpu_threads(1):
        found = multiply(*tensors)
    torch.testing.assert_close(found, multiply(*tensors.double()).float(), rtol=1e-5, atol=1e-4)


def test_the_kernels_are_right_in_avx2_too():
    if torch.backends.cpu.get_cpu_capability() == "AVX2":
        pytest.skip("The other tests use it already")
    tests = ["tests/kernels", "tests/nets/test_network.py", "-k", "not avx2 and not a_run_"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "avx2"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout

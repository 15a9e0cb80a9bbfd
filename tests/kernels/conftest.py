import pytest

from cl_orl.kernels.launch import AVAILABLE


@pytest.fixture(scope="session", autouse=True)
def _needs_the_kernels():
    if not AVAILABLE:
        pytest.skip("The kernels need Linux and AVX2")

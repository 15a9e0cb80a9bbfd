"""Kernels that treat each number of some flat tensors alike: activations, Adam and targets."""

import math
from collections.abc import Callable, Iterator

from cl_orl.kernels.language import (
    LANES,
    VECTOR,
    Value,
    at_least,
    at_most,
    call,
    constant,
    intrinsic,
    vectors,
    where,
)
from cl_orl.kernels.launch import Array, Kernel, Share

_MISH_IS_LINEAR = 20.0  # From here on, tanh(softplus(x)) is 1 in float32.


class _Place:
    """One vector's place in each of the tensors."""

    def __init__(self, offset: Value, lanes: Value | None) -> None:
        self._offset, self._lanes = offset, lanes

    def __getitem__(self, array: Array) -> Value:
        return array.start.at(self._offset).load(self._lanes)

    def __setitem__(self, array: Array, value: Value) -> None:
        array.start.at(self._offset).store(value, self._lanes)


def _places(share: Share, array: Array) -> Iterator[_Place]:
    first, stop = share.of((array.columns + (LANES - 1)) // LANES)
    for offset, lanes in vectors(at_most(stop * LANES, array.columns), first * LANES):
        yield _Place(offset, lanes)


def _exp(x: Value) -> Value:
    """e^x = 2^n e^r, where |r| <= ln(2) / 2, so that e^r needs eight terms of its series."""
    x = at_most(at_least(x, -87.0), 88.0)
    n = intrinsic("rint", x * math.log2(math.e))
    coarse = 355 / 512  # So few of ln 2's bits that its product with n is exact.
    r = intrinsic("fma", n, coarse - math.log(2), intrinsic("fma", n, -coarse, x))
    series = constant(1 / math.factorial(7))
    for power in reversed(range(7)):
        series = intrinsic("fma", series, r, 1 / math.factorial(power))
    exponent = where(n > -128.0, n, 0.0).converted("fptosi", f"<{LANES} x i32>")  # Not a NaN.
    return series * ((exponent + 127) * (1 << 23)).converted("bitcast", VECTOR)


def _silu(x: Value) -> tuple[Value, Value]:
    sigmoid = constant(1.0) / (_exp(x * -1.0) + 1.0)
    return x * sigmoid, sigmoid * (x * (constant(1.0) - sigmoid) + 1.0)


def _mish(x: Value) -> tuple[Value, Value]:
    """With e = exp(x) and n = e (e + 2), tanh(softplus(x)) = n / (n + 2)."""
    bounded = at_most(x, _MISH_IS_LINEAR)
    e = _exp(bounded)
    n = e * (e + 2.0)
    inverse = constant(1.0) / (n + 2.0)
    return x * (n * inverse), (n + bounded * 4.0 * e * (e + 1.0) * inverse) * inverse


def _activation(value_and_slope: Callable[[Value], tuple[Value, Value]]) -> tuple[Kernel, Kernel]:
    def forward(share: Share, inputs: Array, out: Array) -> None:
        for place in _places(share, out):
            place[out] = value_and_slope(place[inputs])[0]

    def backward(share: Share, delta: Array, inputs: Array, out: Array) -> None:
        for place in _places(share, out):
            place[out] = place[delta] * value_and_slope(place[inputs])[1]

    return Kernel(forward), Kernel(backward)


SILU, MISH = _activation(_silu), _activation(_mish)
"""The kernels of each function, and of its backward pass."""


@Kernel
def lerp(share: Share, source: Array, target: Array, rate: float) -> None:
    """target += rate * (source - target). A rate of 1 copies exactly."""
    for place in _places(share, target):
        gap = place[source] - place[target]
        start, step = (target, rate) if rate < 0.5 else (source, rate - 1)
        place[target] = intrinsic("fma", gap, step, place[start])


@Kernel
def add_scaled_gap(share: Share, scale: Array, first: Array, second: Array, total: Array) -> None:
    """total += scale * (first - second)."""
    for place in _places(share, total):
        place[total] = intrinsic("fma", place[scale], place[first] - place[second], place[total])


@Kernel
def adam(
    share: Share,
    gradient: Array,
    steps: Array,
    settings: Array,
    weights: Array,
    mean: Array,
    square: Array,
) -> None:
    """One step of Adam, the `steps`-th.

    `settings` holds the learning rate, x, epsilon, 1 - beta1 and 1 - beta2. The rate decays by the
    factor cos^2((steps - 1) x).
    """
    rate, angle, eps, *news = (settings.start.at(index).read() for index in range(5))
    cosine = call("float", "cosf", (steps.start.read() - 1.0) * angle)
    # 1 - beta^steps, without the loss of digits that subtracting would bring.
    logs = [call("float", "log1pf", new * -1.0) * steps.start.read() for new in news]
    first, second = (call("float", "expm1f", log) * -1.0 for log in logs)
    step = rate * cosine * cosine / first
    correction = constant(1.0, "float") / intrinsic("sqrt", second)
    for place in _places(share, weights):
        g = place[gradient]
        place[mean] = m = intrinsic("fma", g - place[mean], news[0], place[mean])
        place[square] = v = intrinsic("fma", g * g - place[square], news[1], place[square])
        place[weights] -= m * step / intrinsic("fma", intrinsic("sqrt", v), correction, eps)

"""The core against closed forms, with an exact denoiser in place of a network."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cl_orl.algos.generative.likelihood import log_likelihood
from cl_orl.algos.generative.paths import Cosine, Linear, Trigonometric, VariancePreserving
from cl_orl.algos.generative.process import Process
from cl_orl.algos.generative.solver import Solver

VP = VariancePreserving(0.1, 20)
PROCESSES = {
    "vp, noise": Process(VP, True),
    "vp, velocity": Process(VP, False),
    "cosine": Process(Cosine(200), True),
    "gvp": Process(Trigonometric(), False),
    "linear": Process(Linear(), False),
}
MEAN, STD = torch.tensor([0.3, -0.5]).double(), torch.tensor([0.2, 0.6]).double()


def number(value):
    return torch.tensor(value, dtype=torch.float64)


def posterior_mean(x, signal, noise):
    """E[a | x_t], for actions from N(MEAN, STD^2)."""
    return MEAN + signal * STD**2 / (signal**2 * STD**2 + noise**2) * (x - signal * MEAN)


def exact(x, level):
    return posterior_mean(x, level.signal, level.noise)


def test_vp_has_its_known_values():
    signal, _ = VP.scales(number([0.5, 1.0]))
    np.testing.assert_allclose(signal, [0.281183, 0.006572], atol=5e-7)


def test_vp_on_five_steps_is_diffusion_ql_s_schedule_and_eta_one_its_posterior():
    i = np.arange(1, 6)
    alphas = np.exp(-0.1 / 5 - 0.5 * (10 - 0.1) * (2 * i - 1) / 25)
    bars, betas = alphas.cumprod(), 1 - alphas
    before = np.append(1.0, bars[:-1])
    solver = Solver(Process(VariancePreserving(0.1, 10), True), 5, eta=1.0, clip=False)
    levels = solver.levels[::-1]
    np.testing.assert_allclose([lv.signal**2 for lv in levels[1:]], bars, atol=1e-15, rtol=0)
    x, action, xi = torch.eye(3, dtype=torch.float64)
    ours = [solver._step(x, action, levels[k], levels[k - 1], lambda: xi).numpy() for k in i]
    posterior = [(1 - before) * alphas**0.5, betas * before**0.5, betas * (1 - before)] / (1 - bars)
    np.testing.assert_allclose(np.transpose(ours) ** [[1], [1], [2]], posterior, atol=1e-15, rtol=0)


def test_eta_zero_on_the_linear_path_is_euler():
    def velocity(x, t):
        return (3 * x + t).sin()

    def implied(x, level):
        return level.from_x * x + level.from_output * velocity(x, 1 - level.number / 10)

    start = euler = torch.randn(50, dtype=torch.float64)
    for step in range(10):
        euler = euler - velocity(euler, 1 - step / 10) / 10
    ours = Solver(PROCESSES["linear"], 10, eta=0.0, clip=False)(implied, start, None)
    torch.testing.assert_close(ours, euler, atol=1e-13, rtol=0)


def test_the_cosine_path_s_last_step_keeps_a_thousandth():
    start, before, last = Cosine(20).scales(number([0.0, 0.95, 1.0]))[0].tolist()
    assert (start, last**2) == pytest.approx((1.0, 0.001 * before**2))
    assert before == pytest.approx(
        math.cos(math.pi * 0.958 / 2.016) / math.cos(math.pi * 0.008 / 2.016)
    )


@pytest.mark.parametrize("process", [*PROCESSES.values(), Process(Linear(0.1, bridge=True), False)])
@given(t=st.floats(0.01, 0.99))
def test_the_velocity_target_is_the_derivative_of_the_noisy_action(process, t):
    process, (a, z, e) = Process(process.path, False), number([0.7, -1.3, 0.4])
    later, earlier = (process.noised(a, number(t + h), z, e).x for h in (1e-6, -1e-6))
    target = process.noised(a, number(t), z, e).target
    assert float(target) == pytest.approx(float(later - earlier) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("name", PROCESSES)
@given(t=st.floats(0.001, 0.99))
def test_a_perfect_prediction_implies_the_action_and_its_velocity(name, t):
    process, t, (a, z) = PROCESSES[name], number(t), number([0.7, -1.3])
    x, target = process.noised(a, t, z)
    # The prediction is affine in the output: solve for the output that hits the target.
    at_zero, at_one = (process.prediction(number(output), x, t) for output in (0.0, 1.0))
    output, (p, q) = (target - at_zero) / (at_one - at_zero), process.action_coefficients(t)
    assert float(p * x + q * output) == pytest.approx(0.7)
    velocity = Process(process.path, False).noised(a, t, z).target
    assert float(process.velocity(output, x, t)) == pytest.approx(float(velocity))


def test_training_times_keep_to_their_range():
    ends = torch.tensor([0.0, 0.5, 1 - 2**-24])
    assert Process(VP, True, 5).times(ends).tolist() == pytest.approx([0.2, 0.6, 1.0])
    assert Process(VP, True).times(ends).tolist() == pytest.approx([0.001, 0.5005, 1.0])
    bridge = Process(Linear(0.1, bridge=True), False)
    assert bridge.times(ends).tolist() == pytest.approx([0.001, 0.5, 0.999])


@pytest.mark.parametrize("eta", [0.0, 1.0])
@pytest.mark.parametrize("name", PROCESSES)
def test_an_exact_denoiser_samples_its_gaussian(name, eta):
    stream = torch.Generator().manual_seed(0)

    def noise():
        return torch.randn(4000, 2, generator=stream, dtype=torch.float64)

    samples = Solver(PROCESSES[name], 200, eta, clip=False)(exact, noise(), noise)
    np.testing.assert_allclose(samples.mean(0), MEAN, atol=0.03)
    np.testing.assert_allclose(samples.std(0), STD, rtol=0.1)


def test_the_second_order_solver_has_that_order_and_takes_as_many_passes():
    start, passes = torch.randn(20, 2, dtype=torch.float64), []
    (first, last), noises = VP.scales(number([1.0, 0.001]))
    spreads = [(a**2 * STD**2 + s**2).sqrt() for a, s in zip((first, last), noises, strict=True)]
    solution = last * MEAN + (start - first * MEAN) * spreads[1] / spreads[0]

    def error(steps, second_order=True):
        def counted(x, level):
            passes.append(steps)
            return exact(x, level)

        solver = Solver(Process(VP, True), steps, 0.0, clip=False, second_order=second_order)
        return float((solver(counted, start, None) - solution).abs().max())

    # The last steps are long in the log-ratio, and only a fine grid shows the order.
    assert error(8000) < error(4000) / 3
    assert error(100) < error(100, second_order=False) / 2
    error(15)
    assert passes.count(15) == 15


def test_clipping_bounds_each_step_s_action():
    solver = Solver(PROCESSES["vp, noise"], 3, 0.0, clip=True)
    assert solver(lambda x, level: x * 0 + 7, torch.zeros(2), None).tolist() == [1.0, 1.0]


@pytest.mark.parametrize("name", PROCESSES)
def test_the_log_likelihood_is_a_known_gaussian_s(name):
    path = PROCESSES[name].path

    def velocity(x, t):
        (signal, noise), (signal_rate, noise_rate) = path.scales(t.double()), path.rates(t.double())
        action = posterior_mean(x, signal, noise)
        return signal_rate * action + noise_rate * (x - signal * action) / noise

    torch.manual_seed(0)
    actions = MEAN + STD * torch.randn(400, 2, dtype=torch.float64)
    expected, real = stats.norm.logpdf(actions, MEAN, STD).sum(1), torch.ones_like(actions)
    np.testing.assert_allclose(
        log_likelihood(velocity, actions, real, "exact", 100), expected, atol=0.04
    )
    errors = log_likelihood(velocity, actions, real, "hutchinson", 100).numpy() - expected
    assert abs(errors.mean()) < 0.05 < errors.std()

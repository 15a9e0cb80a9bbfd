import math

import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory

from cl_orl import Group, Network, TargetLink
from cl_orl.core.optimiser import Optimiser
from cl_orl.kernels.launch import kernels_off, kernels_on
from cl_orl.nets.activations import ACTIVATIONS
from cl_orl.nets.averages import mean, row_means
from cl_orl.nets.layout import Layout
from cl_orl.strategies.base.penalty import add_scaled_gap


@pytest.mark.parametrize("name", ["mish", "swish"])
def test_an_activation_and_its_slope_equal_pytorch_s_in_float64(name):
    far = torch.tensor([-1e20, -200, 200, 1e20, math.nan])
    inputs = torch.cat([torch.linspace(-90, 90, 20_001), far]).requires_grad_()
    with kernels_on(1):
        outputs = ACTIVATIONS[name](inputs)
        found = outputs, *torch.autograd.grad(outputs.sum(), inputs)
    exact = ACTIVATIONS[name].function(wide := inputs.detach().double().requires_grad_())
    expected = exact, *torch.autograd.grad(exact.sum(), wide)
    close = {"rtol": 2e-6, "atol": 2e-7, "equal_nan": True, "check_dtype": False}
    torch.testing.assert_close(found, expected, **close)


@pytest.mark.parametrize("decays", [False, True])
@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.0, 0.5)])
def test_adam_follows_pytorch_s_in_float64(betas, decays):
    torch.manual_seed(0)
    factory = AdamFactory(betas=betas, eps=1e-4)
    settings = {"learning_rate": 0.01, "optimiser": factory, "cosine_decay": decays}
    group = Group("any", torch.nn.Linear(6, 5), None, **settings)
    weights, ours = group.network.weights, Optimiser(group, one_task_only=True, steps=200)
    theirs = torch.optim.Adam([exact := weights.double()], 0.01, betas, 1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 200, 0 if decays else 0.01)
    with kernels_on(1):
        for _ in range(200):
            gradient = torch.randn(35) * torch.logspace(-8, 3, 35)
            ours.step(gradient)
            exact.grad = gradient.double()
            theirs.step()
            schedule.step()
    torch.testing.assert_close(weights, exact.float(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("rate", [0.0, 0.005, 0.7, 1.0])
def test_a_target_moves_its_share_of_the_way(rate):
    link = TargetLink(torch.nn.Linear(6, 5), torch.nn.Linear(6, 5), rate)
    expected = link.target.weights.lerp(link.source.weights, rate)
    with kernels_on(1):
        link.move()
    tolerance = 0 if rate in (0, 1) else 1e-7
    torch.testing.assert_close(link.target.weights, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(mean, torch.mean), (row_means, lambda x: x.mean(-1))]
)
@pytest.mark.parametrize("shape", [(1,), (7,), (2, 256), (3, 1001), (5, 1, 6)])
def test_means_and_their_two_derivatives_equal_pytorch_s_in_float64(shape, ours, theirs):
    def derivatives(average, values):
        result = average(values.requires_grad_() ** 3)
        (slope,) = torch.autograd.grad(result.square().sum(), values, create_graph=True)
        return result, slope, *torch.autograd.grad(slope.sum(), values)

    values = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with kernels_on(1):
        found = derivatives(ours, values.clone())
    expected = derivatives(theirs, values.double())
    torch.testing.assert_close(found, expected, rtol=2e-6, atol=0, check_dtype=False)


@pytest.mark.parametrize("kernels", [lambda: kernels_on(1), kernels_off])
def test_a_head_without_a_gradient_stays_where_it_is_whatever_its_momentum(kernels):
    torch.manual_seed(0)
    network = Network(VectorEncoderFactory([20]), 3, 2, Layout(3, 2, 3), 2, constants=torch.ones(2))
    optimiser = Optimiser(Group("any", network, None), one_task_only=False)
    gradient = torch.zeros_like(network.weights)
    network.head_block(gradient)[1, 1, 1, -1] = 1e-30
    with kernels():
        optimiser.step(torch.randn_like(gradient))
        before = network.weights.clone()
        optimiser.step(gradient)
    for moved in network.head_blocks(network.weights != before):
        assert moved[:, 1].all()
        assert not moved[:, [0, 2]].any()


@pytest.mark.parametrize("size", [1, 37, 40_000])
def test_a_scaled_gap_is_added_as_in_float64(size):
    total, *others = torch.randn(4, size, generator=torch.Generator().manual_seed(0))
    scale, first, second = (x.double() for x in others)
    expected = total + scale * (first - second)
    with kernels_on(3):
        add_scaled_gap(total, *others)
    torch.testing.assert_close(total, expected.float())

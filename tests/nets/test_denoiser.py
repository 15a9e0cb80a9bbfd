import pytest
import torch
from torch.nn import functional

from cl_orl.nets.denoiser import Denoiser, DenoiserConfig
from cl_orl.nets.layout import Layout, MixedTasks

TASKS = MixedTasks(torch.tensor([2, 0, 1, 2]), 3)


@pytest.mark.parametrize("heads", ["per_task", "single", "one_hot"])
def test_it_is_a_perceptron_on_x_the_embedded_time_and_the_state(heads):
    network = Denoiser(DenoiserConfig((8, 7)), Layout(5, 2, 3, heads))
    x, times, states = torch.randn(4, 3, 2), torch.rand(4, 3), torch.randn(4, 5)
    outputs = network(x, times, states, TASKS)
    *trunk, last = (block[0] for block in network.blocks(network.weights))

    def layer(number, values):
        return values @ trunk[2 * number] + trunk[2 * number + 1]

    for row, task in enumerate(TASKS.indices.tolist()):
        angles = 1000 * times[row, :, None] * 10_000 ** (-torch.arange(16) / 15)
        embedded = layer(1, functional.mish(layer(0, torch.cat([angles.sin(), angles.cos()], 1))))
        state = torch.cat([states[row], torch.eye(3)[task, : network.layout.one_hot_size]])
        hidden = layer(2, torch.cat([x[row], embedded, state.expand(3, -1)], 1))
        hidden = functional.mish(layer(3, functional.mish(hidden)))
        head = last[task if heads == "per_task" else 0]
        torch.testing.assert_close(
            outputs[row], hidden @ head[:, :-1].T + head[:, -1], atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("task", [1, TASKS])
@pytest.mark.parametrize("activation", ["mish", "swish", "gelu", "relu"])
def test_its_slope_is_autograd_s(activation, task):
    network = Denoiser(DenoiserConfig((8, 7, 6), activation), Layout(5, 2, 3), outputs=1)
    given, x = network.given(torch.randn(4, 5), task), torch.randn(4, 3, 2, requires_grad=True)
    time_term = given.time_terms(torch.tensor(0.3))
    (expected,) = torch.autograd.grad(given(x, torch.tensor(0.3), time_term).sum(), x)
    torch.testing.assert_close(given.slope(x.detach(), torch.tensor(0.3), time_term), expected)

from contextlib import nullcontext

import pytest
import torch
from d3rlpy.models import SimBaEncoderFactory, VectorEncoderFactory
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.func import functional_call

from cl_orl import Network
from cl_orl.kernels.launch import AVAILABLE, kernels_on
from cl_orl.nets.layer_stack import row_gradient_powers
from cl_orl.nets.layout import Layout, MixedTasks

HEADS = ["per_task", "single", "one_hot"]


def plain_module(network, encoder, task, member):
    """One member for one task, as ordinary PyTorch modules."""
    tensors = network.task_tensors(task, member)
    module = nn.Sequential(encoder.create((4,)), nn.Linear(*reversed(tensors[-2].shape)))
    for parameter, tensor in zip(module.parameters(), tensors, strict=True):
        parameter.data = tensor.clone()
    return module


@pytest.mark.parametrize("heads", HEADS)
@pytest.mark.parametrize(
    "encoder",
    [
        VectorEncoderFactory([8, 8]),
        VectorEncoderFactory([8, 6, 7], activation="tanh", use_layer_norm=True),
        VectorEncoderFactory([8], exclude_last_activation=True),
        SimBaEncoderFactory(8, 16, 1),
    ],
)
def test_each_row_of_a_mixed_batch_gets_its_own_task_s_network(encoder, heads):
    network = Network(encoder, 4, 3, Layout(4, 3, 4, heads), members=2)
    inputs, tasks = torch.randn(6, 4), torch.tensor([2, 0, 1, 2, 2, 0])
    outputs = network(inputs, MixedTasks(tasks, 3))
    torch.testing.assert_close(network(inputs, tasks), outputs)
    for member in range(2):
        for row, task in enumerate(tasks.tolist()):
            expected = plain_module(network, encoder, task, member)(inputs[row : row + 1])[0]
            torch.testing.assert_close(outputs[member, row], expected)
            torch.testing.assert_close(network(inputs, task)[member, row], expected)


def through_plain_modules(network, encoder, inputs, tasks, members):
    """The outputs in float64, and the flat weights that they were computed from."""
    weights = network.weights.detach().double().requires_grad_()
    *trunk, heads = network.blocks(weights)
    if network.layout.heads == "one_hot":
        inputs = torch.cat([inputs, nn.functional.one_hot(tasks, 3)], dim=1)
    module, outputs = encoder.create(inputs.shape[1:]), []
    for member in range(members):
        own = zip(dict(module.named_parameters()), trunk, strict=True)
        features = functional_call(module, {name: x[member].t() for name, x in own}, inputs)
        head = heads[member, tasks % network.heads]
        outputs.append((head[..., :-1] * features[:, None]).sum(2) + head[..., -1])
    return torch.stack(outputs), weights


@settings(max_examples=100)
@given(
    widths=st.lists(st.sampled_from([3, 9, 16, 37]), min_size=1, max_size=3),
    activation=st.sampled_from(["relu", "relu", "swish", "tanh", "gelu", "none"]),
    normalised=st.booleans(),
    outputs=st.integers(1, 3),
    members=st.integers(1, 3),
    used=st.integers(1, 3),
    rows=st.integers(1, 11),
    heads=st.sampled_from(HEADS),
    task=st.sampled_from([0, 2, "mixed", "mixed"]),
    with_kernels=st.booleans(),
    order=st.sampled_from([1, 1, 2]),
)
def test_outputs_and_gradients_equal_those_of_d3rlpy_s_modules_in_float64(
    widths, activation, normalised, outputs, members, used, rows, heads, task, with_kernels, order
):
    torch.manual_seed(0)
    encoder = VectorEncoderFactory(widths, activation, use_layer_norm=normalised)
    network = Network(encoder, 4, outputs, Layout(4, 1, 3, heads), members)
    network.weights += 0.1 * torch.randn_like(network.weights)  # Gains and biases too.
    used, inputs = min(used, members), torch.randn(rows, 4, requires_grad=True)
    tasks = torch.randint(2, (rows,)) if task == "mixed" else torch.full((rows,), task)
    direction = torch.randn(used, rows, outputs)

    def results(values, inputs, weights):
        loss = (values * direction).sum()
        if order == 2:  # A gradient penalty.
            loss = loss + torch.autograd.grad(loss, inputs, create_graph=True)[0].square().sum()
        return values, *torch.autograd.grad(loss, (inputs, weights))

    with kernels_on(1) if with_kernels else nullcontext(), network.trainable() as weights:
        values = network(inputs, MixedTasks(tasks, 2) if task == "mixed" else task, used)
        found = results(values, inputs, weights)
    wide = inputs.detach().double().requires_grad_()
    values, weights = through_plain_modules(network, encoder, wide, tasks, used)
    for ours, exact in zip(found, results(values, wide, weights), strict=True):
        assert (ours - exact).norm() <= 2e-4 * exact.norm() + 1e-5


@pytest.mark.parametrize("activation", ["relu", "swish"])
@pytest.mark.parametrize("power", [1, 2])
def test_powers_of_each_row_s_gradient_take_one_pass_with_layer_norm(activation, power):
    encoder = VectorEncoderFactory([8, 6], activation, use_layer_norm=True)
    network = Network(encoder, 4, 2, Layout(4, 2, 2))
    inputs, tasks = torch.randn(5, 4), torch.tensor([0, 1, 1, 0, 1])
    with kernels_on(1), network.trainable() as weights:
        found = row_gradient_powers(network(inputs, tasks)[0], weights, power)
        values = network(inputs, tasks).flatten()
        each = [torch.autograd.grad(x, weights, retain_graph=True)[0] for x in values]
    torch.testing.assert_close(
        found, torch.stack(each).abs().pow(power).sum(0), rtol=1e-4, atol=1e-4
    )


@pytest.mark.skipif(not AVAILABLE, reason="PyTorch's own operations raise an error")
@pytest.mark.parametrize("task", [-1, 2, 2**62])
def test_a_row_whose_task_has_no_head_gets_no_other_task_s_outputs(task):
    network = Network(VectorEncoderFactory([8]), 4, 4, Layout(4, 4, 2))
    with kernels_on(1):
        outputs = network(torch.zeros(2, 4), torch.tensor([1, task]))
    assert outputs.isnan().all(2).tolist() == [[False, True]]


@pytest.mark.parametrize("activation", ["relu", "swish"])
def test_each_member_can_have_its_own_inputs(activation):
    network = Network(VectorEncoderFactory([8, 8], activation), 4, 2, Layout(4, 2, 2), members=3)
    inputs = torch.randn(3, 5, 4, requires_grad=True)
    apart = torch.stack([network(own, 1)[member] for member, own in enumerate(inputs)])
    together = network(inputs, 1)
    torch.testing.assert_close(together, apart)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs) for x in (together, apart)))


def test_the_gradient_on_many_rows_is_the_sum_over_their_parts():
    network, inputs = (
        Network(VectorEncoderFactory([8]), 4, 2, Layout(4, 2, 2)),
        torch.randn(5000, 4),
    )
    with network.trainable() as weights:
        whole, *parts = (
            torch.autograd.grad(network(rows, 0).square().sum(), weights)[0]
            for rows in (inputs, *inputs.split(500))
        )
    torch.testing.assert_close(whole, sum(parts), rtol=1e-4, atol=1e-2)


def test_a_whole_dataset_gives_the_same_outputs_as_its_parts():
    network = Network(VectorEncoderFactory([8]), 4, 2, Layout(4, 2, 2))
    inputs, tasks = torch.randn(9000, 4), torch.randint(2, (9000,))
    torch.testing.assert_close(network(inputs, tasks)[:, -5:], network(inputs[-5:], tasks[-5:]))


@pytest.mark.parametrize("task", [-1, 2])
def test_a_task_without_a_head_is_an_error(task):
    with pytest.raises(IndexError, match="tasks are 0 to 1"):
        Network(VectorEncoderFactory([8]), 4, 2, Layout(4, 2, 2))(torch.zeros(1, 4), task)

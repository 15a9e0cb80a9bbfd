import pytest
import torch
from d3rlpy.models import SimBaEncoderFactory, VectorEncoderFactory
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cl_orl import Network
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


@given(
    widths=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    outputs=st.integers(1, 3),
    members=st.integers(1, 3),
    used=st.integers(1, 3),
    rows=st.integers(1, 7),
    heads=st.sampled_from(HEADS),
    task=st.sampled_from([0, 1, 2, "mixed"]),
)
def test_the_hand_written_backward_pass_equals_autograd(
    widths, outputs, members, used, rows, heads, task
):
    torch.manual_seed(0)
    network = Network(VectorEncoderFactory(widths), 4, outputs, Layout(4, 1, 3, heads), members)
    reference = network.copy()
    assert network._plain_relu
    reference._plain_relu = False
    used, inputs = min(used, members), torch.randn(rows, 4, requires_grad=True)
    task = MixedTasks(torch.randint(2, (rows,)), 2) if task == "mixed" else task
    direction = torch.randn(used, rows, outputs)
    gradients = []
    for each in (network, reference):
        with each.trainable() as weights:
            gradients.append(
                torch.autograd.grad(each(inputs, task, used), (inputs, weights), direction)
            )
    torch.testing.assert_close(*gradients)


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

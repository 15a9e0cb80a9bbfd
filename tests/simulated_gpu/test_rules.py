"""The simulation refuses what CUDA does, and no more. With a GPU, these tests run on that too."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from cl_orl.kernels.launch import LAUNCH
from tests.simulated_gpu import simulated_gpus

GPU = torch.device("cuda:0")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
simulated_only = pytest.mark.parametrize("x", ["simulated"], indirect=True)


@pytest.fixture(params=["simulated", pytest.param("real", marks=needs_gpu)])
def x(request):
    """A tensor on a GPU."""
    with simulated_gpus() if request.param == "simulated" else nullcontext():
        yield torch.tensor([1.0, 2.0, 3.0], device="cuda")


def captured(work, *generators):
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    # A capture that fails does not restore the current stream.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        result = work()
    return graph, result


def gradient_of(x):
    leaf = x.clone().requires_grad_()
    return torch.autograd.grad(leaf[1:].gather(0, x.new_zeros(2).long()).sum(), leaf)[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x[1:].double(),
        lambda x: x.to(torch.int64),
        lambda x: x * torch.tensor(2.0),
        lambda x: torch.tensor(2.0) - x,
        lambda x: torch.where(x > 1, x, 0.0),
        lambda x: x[torch.tensor([0, 2])],
        lambda x: x[[True, False, True]],
        lambda x: x.index_put_((torch.tensor([0]),), torch.tensor(5.0)),
        lambda x: x.copy_(torch.ones(3)),
        lambda x: x.new_tensor([1, 2]),
        lambda x: torch.ones(2).cuda(),
        lambda x: torch.ones(2).to(x),
        lambda x: torch.as_tensor(np.ones(2), device=x.device),
        lambda x: torch.randn(2, device=x.device, generator=torch.Generator("cuda")),
        lambda x: torch.nn.Linear(3, 1).to(x.device)(x),
        lambda x: ThreadPoolExecutor(1).submit(lambda: x + 1).result(),
        copy.deepcopy,
        gradient_of,
    ],
)
def test_what_is_on_the_gpu(x, make):
    made = make(x)
    assert (made.device, made.is_cuda, made.is_cpu) == (GPU, True, False)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.cpu(),
        lambda x: x.to("cpu", torch.float64),
        lambda x: torch.ones(3).copy_(x),
        lambda x: torch.zeros_like(x, device="cpu"),
        lambda x: torch.arange(x[2]),
    ],
)
def test_what_is_on_the_host(x, make):
    made = make(x)
    assert (str(made.device), made.is_cuda, made.is_cpu) == ("cpu", False, True)
    assert made.numpy().shape == (3,)
    assert x.is_cuda


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + torch.ones(3),
        lambda x: x + torch.ones(1),
        lambda x: torch.tensor(1.0).add_(x[0]),
        lambda x: torch.stack([x[0], torch.tensor(1.0)]),
        lambda x: torch.ones(2, 3) @ x,
        lambda x: torch.ones(4)[x.long()],
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: x.index_put_((x[:2].long(),), torch.ones(2)),
        lambda x: torch.empty(0).set_(x.untyped_storage()),
        lambda x: x.normal_(generator=torch.Generator()),
        lambda x: torch.randn(2, generator=torch.Generator("cuda")),
    ],
)
def test_devices_do_not_mix(x, mix):
    with pytest.raises(RuntimeError, match="device"):
        mix(x)


@simulated_only
def test_two_gpus_do_not_mix(x):
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        x + x.to("cuda:1")


def test_a_kernel_that_is_written_for_a_cpu_does_not_run_on_a_gpu(x):
    with pytest.raises(NotImplementedError, match="'CUDA' backend"):
        LAUNCH(0, [x], [x], [])


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, np.asarray])
def test_numpy_cannot_read_a_gpu(x, convert):
    with pytest.raises(TypeError, match="cuda:0"):
        convert(x)


def test_a_gpu_has_its_own_global_generator(x):
    torch.manual_seed(0)
    on_host, first = torch.get_rng_state(), torch.rand_like(x)
    assert torch.equal(torch.get_rng_state(), on_host)
    torch.cuda.default_generators[0].manual_seed(0)
    assert torch.equal(torch.rand_like(x), first)


def test_a_capture_computes_nothing_and_a_replay_uses_the_same_memory(x):
    scale = torch.tensor(2.0)
    graph, doubled = captured(lambda: x.add_(1) * scale)
    assert x.tolist() == [1, 2, 3]
    scale.zero_()
    x.mul_(10)
    graph.replay()
    assert (x.tolist(), doubled.tolist()) == ([11, 21, 31], [22, 42, 62])


def test_each_replay_draws_what_the_work_itself_would(x):
    own = torch.Generator("cuda")

    def work():
        return torch.rand_like(x) + torch.rand(3, generator=own, device=GPU)

    def two(draw):
        torch.manual_seed(0)
        own.manual_seed(1)
        return [draw().tolist() for _ in range(2)]

    graph, result = captured(work, own)
    assert two(lambda: graph.replay() or result) == two(work)


@simulated_only  # Before PyTorch 2.13, a failed capture leaves the global generator unusable.
@pytest.mark.parametrize(
    "work",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 1],
        lambda x: x[[0, 1]],
        lambda x: x.nonzero(),
        lambda x: x.copy_(torch.ones(3)),
        lambda x: torch.tensor([1.0], device=GPU),
        lambda x: torch.normal(x, x),
        lambda x: torch.cuda.current_stream().synchronize(),
    ],
)
def test_a_capture_cannot_wait_for_the_gpu(x, work):
    with pytest.raises(RuntimeError, match="during capture"):
        captured(lambda: work(x))


@simulated_only
def test_before_pytorch_2_14_a_captured_generator_has_to_be_registered(x, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.13.0"))
    with pytest.raises(RuntimeError, match="not registered"):
        captured(lambda: x.normal_(generator=torch.Generator("cuda")))


@simulated_only
def test_a_graph_does_not_keep_its_inputs_alive(x):
    inputs = [x + 1]
    graph, _ = captured(lambda: inputs[0] * 2)
    inputs.clear()
    with pytest.raises(AssertionError, match="freed"):
        graph.replay()

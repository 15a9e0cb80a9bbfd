"""Choosing a GPU and making graphs, against stand-ins for PyTorch's CUDA calls."""

import itertools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.torch_version import TorchVersion

from cl_orl import UsageError
from cl_orl.training import devices as placement
from cl_orl.training.capture import cuda_graphs
from cl_orl.training.devices import choose_device

SECOND = torch.device("cuda:1")


def install_cards(monkeypatch, *works):
    def ones(*size, device):
        if not works[device.index]:
            raise RuntimeError("CUDA error: no kernel image is available\nMore lines.")
        return torch.zeros(*size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(works))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize(
    ("works", "chosen", "notices"),
    [
        ((), "cpu", 0),
        ((True, True), "cuda:0", 0),
        ((False, True), "cuda:1", 1),
        ((False,), "cpu", 1),
    ],
)
def test_auto_takes_the_first_gpu_that_works(monkeypatch, caplog, works, chosen, notices):
    install_cards(monkeypatch, *works)
    assert str(choose_device("auto")) == chosen
    assert caplog.text.count("no kernel image") == notices


def test_a_gpu_that_is_asked_for_and_does_not_work_is_an_error(monkeypatch):
    install_cards(monkeypatch, False, True)
    with pytest.raises(UsageError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")
    assert choose_device("cuda:1") == SECOND


def test_only_the_gpus_that_work_are_listed(monkeypatch):
    install_cards(monkeypatch, True, False, True)
    assert [device.index for device in placement.usable_gpus()] == [0, 2]


@pytest.fixture
def cuda(monkeypatch):
    """Notes the current device of each registration, and the stream of each live graph."""
    seen, turns = SimpleNamespace(device=None, registered=[], streams={}), itertools.count()

    class Graph:
        def register_generator_state(self, generator):
            seen.registered.append(seen.device)

        def replay(self):
            pass

        def __del__(self):
            del seen.streams[id(self)]

    @contextmanager
    def device(chosen):
        seen.device = chosen
        yield
        seen.device = None

    def graph(made, pool, stream, mode):
        seen.streams[id(made)] = stream
        return nullcontext()

    stand_ins = {
        "CUDAGraph": Graph,
        "Stream": lambda device, priority: (priority, next(turns) % 32),
        "current_stream": lambda device: None,
        "stream": nullcontext,
        "device": device,
        "graph": graph,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    yield seen
    cuda_graphs._free_streams.cache_clear()


def new_graph():
    return cuda_graphs.Graphs(SECOND).add(lambda: None, [torch.Generator()])


@pytest.mark.parametrize(
    ("version", "registered"),
    [("2.6.0", [SECOND]), ("2.13.1+cu130", [SECOND]), ("2.14.0+cu130", [])],
)
def test_generators_are_registered_on_their_device_where_pytorch_needs_it(
    cuda, monkeypatch, version, registered
):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    new_graph()
    assert cuda.registered == registered


def test_graphs_that_may_run_at_once_never_share_a_capture_stream(cuda):
    launches = [new_graph() for _ in range(64)]
    with pytest.raises(RuntimeError, match="too many"):
        new_graph()
    del launches[::2]
    launches += [new_graph() for _ in range(32)]
    assert len(set(cuda.streams.values())) == len(cuda.streams) == len(launches)
    launches.clear()

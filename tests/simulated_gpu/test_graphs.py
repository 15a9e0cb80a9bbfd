"""Making CUDA graphs, on a simulated GPU."""

import pytest
import torch
from torch.torch_version import TorchVersion

from cl_orl.envs.families import FamilyTask
from cl_orl.training.capture.cuda_graphs import Graphs
from cl_orl.training.capture.repeater import Repeater
from tests.simulated_gpu import simulated_gpus
from tests.simulated_gpu.graphs import CUDAGraph

SECOND = torch.device("cuda:1")


@pytest.fixture(autouse=True)
def _simulated():
    with simulated_gpus():
        yield


@pytest.mark.parametrize(
    ("version", "registrations"), [("2.6.0", 1), ("2.13.1+cu130", 1), ("2.14.0+cu130", 0)]
)
def test_generators_are_registered_on_their_device_where_pytorch_needs_it(
    monkeypatch, version, registrations
):
    calls, register = [], CUDAGraph.register_generator_state
    monkeypatch.setattr(
        CUDAGraph, "register_generator_state", lambda *x: calls.append(register(*x))
    )
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    x, stream = torch.zeros(2, device=SECOND), torch.Generator(SECOND)
    Graphs(SECOND).add(lambda: x.normal_(generator=stream), [stream])()
    assert x.all()
    assert len(calls) == registrations


def test_graphs_that_may_run_at_once_never_share_a_capture_stream():
    def new_graph():
        streams = []
        launch = Graphs(SECOND).add(lambda: streams.append(torch.cuda.current_stream()), [])
        return launch, *streams

    graphs = [new_graph() for _ in range(64)]
    with pytest.raises(RuntimeError, match="too many"):
        new_graph()
    del graphs[::2]
    graphs += [new_graph() for _ in range(32)]
    assert len({stream for _, stream in graphs}) == len(graphs)


def test_a_step_that_only_the_gpu_refuses_to_capture_runs_eagerly():
    def draws(records):
        torch.manual_seed(0)
        x, repeater = torch.ones(2, device=SECOND), Repeater("Steps", SECOND, records=records)
        return [repeater.run(0, lambda: torch.normal(x, x)).tolist() for _ in range(5)], repeater

    (found, repeater), (expected, _) = draws(records=True), draws(records=False)
    assert found == expected
    assert "during capture" in repeater.obstacle
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("task", ["hopper:0", "walker2d:0", "ant_dir:0"])
def test_the_rules_that_end_a_rollout_are_captured(task):
    env, repeater = FamilyTask.parse(task).env, Repeater("Steps", SECOND)
    states = torch.empty(50, env.observation_size, device=SECOND)
    for _ in range(4):
        states.uniform_(-0.2, 1.2)
        ended = repeater.run(0, lambda: env.termination(states))
    assert repeater.replays
    assert torch.equal(ended.cpu(), env.termination(states.cpu()))

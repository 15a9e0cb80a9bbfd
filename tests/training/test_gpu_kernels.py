"""No GPU gets a kernel that needs a compiler, or one that adds in no fixed order.

The meta device takes the branches that are meant for a GPU, at any size and at no cost.
"""

from dataclasses import replace

import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from torch.utils._python_dispatch import TorchDispatchMode

from cl_orl import Network, Replay
from cl_orl.config.options import Options
from cl_orl.config.run_config import resolve
from cl_orl.nets.layout import Layout, MixedTasks
from cl_orl.strategies.selectors.prototypes import Prototypes
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    LEARNERS,
    OBSERVATIONS,
    covering,
    make_rows,
    make_task,
    make_world,
    with_extras,
)
from tests.simulated_gpu import simulated_gpus

META = torch.device("meta")


class Unwanted(TorchDispatchMode):
    """Lists them. A sum over one index per result has nothing to reorder."""

    def __init__(self):
        super().__init__()
        self.found = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__.rstrip("_")
        if name == "bincount":  # The meta device cannot tell its length.
            return args[0].new_empty(args[2])
        if (
            (name == "bmm" and args[0].shape[2] == 1)
            or (name in ("index_add", "index_reduce") and args[2].numel() > 1)
            or (name in ("scatter_add", "scatter_reduce") and args[2].shape[args[1]] > 1)
            or (name == "cumsum" and args[0].is_floating_point())
        ):
            self.found.append(f"{name} of {list(args[0].shape)}")
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize(("preset", "actions"), covering(["paper", "quick"], [1, 2]))
@pytest.mark.parametrize("algo", LEARNERS)
def test_updates_gradients_of_single_rows_and_actions(algo, preset, actions):
    unset = dict.fromkeys(["select", "memory", "steps", "threads", "out"])
    usual = {"replay": "orl", "seed": 0, "device": "cpu", "set": {}}
    settings = resolve(Options.check(algo=algo, preset=preset, **usual, **unset))
    layout = Layout(OBSERVATIONS, actions, 3, device=META)
    learner, strategy = settings.learner(settings.learner_config, layout), Replay()

    def task(index):
        made = make_task(index, 20, device="meta")
        data = replace(made.data, actions=made.data.actions[:, :actions])
        # Episode weights and returns-to-go depend on values, which the meta device lacks.
        if getattr(learner.config, "favour_returns", 0) or learner.window_span:
            on_host = with_extras(make_task(index, 20), learner).data
            extras = {name: x.to(META) for name, x in on_host.extras.items()}
            return replace(made, data=replace(on_host, **vars(data) | {"extras": extras}))
        return with_extras(replace(made, data=data), learner)

    strategy.memory.add(task(0).data)
    world = make_world(task(1).data)
    trainer = TaskTrainer(
        learner, strategy, task(1), replace(world, fit=lambda config: trainer.sampler.model)
    )
    trainer.repeater.records = False
    with Unwanted() as unwanted:
        for first in {0, *(span.start for span in learner.phases(20).values() if span)}:
            trainer.train_together(range(first, first + 1))
        row = trainer.task.data[:1]
        for group in learner.retained_groups():
            group.gradient(row)
        learner.act(row.observations, 1, torch.Generator())
    assert unwanted.found == []


def test_prototypes():
    with Unwanted() as unwanted:
        Prototypes().select(make_task(0, device="meta"), None, 10)
    assert unwanted.found == []


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize(("rows", "outputs"), [(1, 1), (1, 3), (6, 1), (6, 3)])
def test_the_gpu_s_branches_compute_what_the_cpu_s_do(activation, rows, outputs):
    def results(device):
        layout = Layout(OBSERVATIONS, 1, 3, device=torch.device(device))
        encoder = VectorEncoderFactory([8, 1, 8], activation)
        network = Network(encoder, OBSERVATIONS, outputs, layout, 2, torch.zeros(outputs))
        network.weights.normal_(generator=torch.Generator(device).manual_seed(0))
        inputs = make_rows(rows, device=device).observations.requires_grad_()
        with network.trainable() as weights:
            mixed = MixedTasks(torch.arange(rows, device=device) % 2, 2)
            values = network(inputs, 1) + network(inputs, mixed) * network.constants(mixed)
            gradients = torch.autograd.grad(values.square().sum(), (weights, inputs))
        return [result.detach().cpu() for result in (values, *gradients)]

    with simulated_gpus(), Unwanted() as unwanted:
        on_gpu = results("cuda:0")
    torch.testing.assert_close(on_gpu, results("cpu"), rtol=1e-4, atol=1e-4)
    assert unwanted.found == []

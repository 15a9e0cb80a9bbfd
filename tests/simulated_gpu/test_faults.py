"""A mistake that a CPU forgives fails a run on the simulated GPU."""

import pytest
import torch

from cl_orl import Strategy, UsageError
from tests.helpers import short_episodes
from tests.simulated_gpu import simulated_gpus

pytestmark = short_episodes


class MakesATensorWithoutADevice(Strategy):
    def add_loss(self, update, group):
        return (group.network.weights[:2] * torch.ones(2)).sum()


class ForgetsToMoveToTheHost(Strategy):
    def end_task(self, task, learner):
        self.mean = float(task.data.rewards.numpy().mean())


class DrawsFromTheHostsGenerator(Strategy):
    def end_task(self, task, learner):
        rewards = task.data.rewards
        self.noise = torch.randn(2, device=rewards.device, generator=torch.Generator())


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (MakesATensorWithoutADevice, "same device"),
        (ForgetsToMoveToTheHost, "tensor to numpy"),
        (DrawsFromTheHostsGenerator, "device type for generator"),
    ],
)
def test_it_runs_on_a_cpu_and_fails_on_the_gpu(run, strategy, message):
    assert run(replay=strategy, algo="bc", steps=2).provenance["device"] == "cpu"
    with simulated_gpus(), pytest.raises(UsageError, match=message):
        run(replay=strategy, algo="bc", steps=2, device="cuda")

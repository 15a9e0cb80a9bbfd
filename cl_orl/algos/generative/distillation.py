"""Distilling a denoiser, by its outputs at several noisy actions and times, called probes.

Storing one sampled action for each state would lose the policy's other modes.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Distillation
from cl_orl.nets.denoiser import Denoiser
from cl_orl.nets.layout import Tasks

Probes = Callable[[Batch, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Makes inputs x and t like those of training, from rows, uniform numbers and Gaussian noise."""

_FIXED_PROBES = 3


class DrawsActions(Protocol):
    """As much of a generative learner as these functions use."""

    stored_probes: int

    @property
    def sample_size(self) -> int: ...

    def without_padding(self, samples: Tensor, task: Tasks) -> Tensor: ...

    def sample_error(self, squares: Tensor, task: Tasks) -> Tensor: ...

    def noise(self, rows: Batch, count: int = 1) -> Tensor: ...

    def in_pieces(self, function: Callable[[Batch], Tensor], rows: Batch, count: int) -> Tensor: ...


def probe_distillation(learner: DrawsActions, network: Denoiser, probes: Probes) -> Distillation:
    """Label each row with (x, t, output) at random probes, and rehearse one in each update."""
    sizes = [learner.sample_size, 1, network.outputs]

    def label(rows: Batch, count: int = learner.stored_probes) -> Tensor:
        x, times = probes(rows, rows.uniform(count), learner.noise(rows, count))
        outputs = network(x, times, rows.observations, rows.task)
        return torch.cat([x, times.unsqueeze(2), outputs], dim=2).flatten(1)

    def drift(rows: Batch, stored: Tensor) -> Tensor:
        stored = stored.view(len(rows), -1, sum(sizes))
        if (count := stored.shape[1]) > 1:
            chosen = (rows.uniform(1) * count).long().unsqueeze(2).expand(-1, 1, sum(sizes))
            stored = stored.gather(1, chosen)
        x, times, old = stored.split(sizes, 2)
        errors = (network(x, times.squeeze(2), rows.observations, rows.task) - old).square()[:, 0]
        return errors[:, 0] if network.outputs == 1 else learner.sample_error(errors, rows.task)

    return Distillation(
        lambda rows: learner.in_pieces(label, rows, learner.stored_probes),
        drift,
        label_for_one_use=lambda rows: label(rows, 1),
    )


def probe_outputs(learner: DrawsActions, network: Denoiser, probes: Probes, rows: Batch) -> Tensor:
    """The network's outputs at a few probes that depend on nothing but the row: [rows, size]."""
    spread = torch.linspace(0.1, 0.9, _FIXED_PROBES, device=rows.rewards.device)
    z = (2.5 * (spread - 0.5))[:, None].expand(len(rows), -1, learner.sample_size)
    x, times = probes(rows, spread.expand(len(rows), -1), learner.without_padding(z, rows.task))
    return network(x, times, rows.observations, rows.task).flatten(1)

"""Holding a denoiser to its former self. One sampled action would lose the other modes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Distillation
from cl_orl.nets.denoiser import Denoiser

if TYPE_CHECKING:
    from cl_orl.algos.generative.learner import Generative

Probes = Callable[[Batch, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From uniform numbers [rows, count] and noise, inputs x and t like those that a network sees."""

_STORED_PROBES, _FIXED_PROBES = 16, 3


def probe_distillation(
    learner: "Generative[Any]", network: Denoiser, probes: Probes
) -> Distillation:
    """A row's label is (x, t, output) at random inputs. Each update rehearses one of them."""
    sizes = [learner.layout.action_size, 1, network.outputs]

    def label(rows: Batch) -> Tensor:
        x, times = probes(rows, rows.uniform(_STORED_PROBES), learner.noise(rows, _STORED_PROBES))
        outputs = network(x, times, rows.observations, rows.task)
        return torch.cat([x, times.unsqueeze(2), outputs], dim=2).flatten(1)

    def drift(rows: Batch, stored: Tensor) -> Tensor:
        chosen = (rows.uniform(1) * _STORED_PROBES).long().unsqueeze(2).expand(-1, 1, sum(sizes))
        x, times, old = stored.view(len(rows), _STORED_PROBES, -1).gather(1, chosen).split(sizes, 2)
        errors = (network(x, times.squeeze(2), rows.observations, rows.task) - old).square()[:, 0]
        return errors[:, 0] if network.outputs == 1 else learner.padding.mean(errors, rows.task)

    return Distillation(lambda rows: learner.in_pieces(label, rows, _STORED_PROBES), drift)


def probe_outputs(
    learner: "Generative[Any]", network: Denoiser, probes: Probes, rows: Batch
) -> Tensor:
    """The outputs at a few inputs that depend on nothing but the row: [rows, size]."""
    spread = torch.linspace(0.1, 0.9, _FIXED_PROBES, device=rows.rewards.device)
    z = (2.5 * (spread - 0.5))[:, None].expand(len(rows), -1, learner.layout.action_size)
    x, times = probes(rows, spread.expand(len(rows), -1), learner.masked(z, rows.task))
    return network(x, times, rows.observations, rows.task).flatten(1)

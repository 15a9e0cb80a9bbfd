"""Diagonal Gaussian policies. Each function gives one value per action dimension."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Distillation
from cl_orl.nets.layout import Tasks

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def log_density(standardised: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of a value that lies this many standard deviations from the mean."""
    return torch.addcmul(-_LOG_ROOT_TWO_PI - log_std, standardised, standardised, value=-0.5)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the action tanh(mean + std * noise), and its log-density."""
    raw = torch.addcmul(mean, log_std.exp(), noise)
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))  # log(1 - tanh^2), without overflow
    return raw.tanh(), log_density(noise, log_std) - log_slope


def kl_distillation(
    parameters: Callable[[Batch], tuple[Tensor, Tensor]],
    action_mean: Callable[[Tensor, Tasks], Tensor],
) -> Distillation:
    """Store the mean and log-std that `parameters` gives, and measure KL(current || stored)."""

    def label(rows: Batch) -> Tensor:
        return torch.cat(torch.broadcast_tensors(*parameters(rows)), dim=1)

    def drift(rows: Batch, stored: Tensor) -> Tensor:
        (mean, log_std), (old_mean, old_log_std) = parameters(rows), stored.chunk(2, dim=1)
        log_ratio, shift = log_std - old_log_std, (mean - old_mean) / old_log_std.exp()
        return action_mean(((2 * log_ratio).exp() + shift.square() - 1) / 2 - log_ratio, rows.task)

    return Distillation(label, drift)

"""From a task's raw rows to what the networks take: normalised, padded and on the device."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from d3rlpy.preprocessing import StandardObservationScaler
from torch import Tensor
from torch.nn.functional import pad

from cl_orl.core.batch import Batch
from cl_orl.data.moments import Moments
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Array
from cl_orl.nets.layout import Layout

Scaler = StandardObservationScaler | None


def fit_scaler(observations: Array) -> StandardObservationScaler:
    """Standardise each column. One that is constant, up to rounding, keeps its scale."""
    mean, std = (x.astype(np.float32) for x in Moments.of(observations))
    return StandardObservationScaler(mean, np.where(std > 0, std, 1), eps=0.0)


def to_inputs(observations: Array, scaler: Scaler, layout: Layout) -> Tensor:
    scaled = observations if scaler is None else (observations - scaler.mean) / scaler.std
    return _padded(scaled, layout.observation_size, layout.device)


def statistics(scaler: Scaler, layout: Layout) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation that `to_inputs` takes out."""
    mean, std = torch.zeros(layout.observation_size), torch.ones(layout.observation_size)
    if scaler is not None:
        for padded, own in ((mean, scaler.mean), (std, scaler.std)):
            assert own is not None
            padded[: len(own)] = torch.as_tensor(own)
    return mean.to(layout.device), std.to(layout.device)


@dataclass(frozen=True)
class RewardScaling:
    """The learner sees scale * reward + shift. Returns and scores are never scaled."""

    scale: float | Literal["range"] = 1.0
    """`range` is 1000 / (largest - smallest episode return), for each task's own data."""
    shift: float = 0.0

    def fitted_to(self, data: Transitions) -> "RewardScaling":
        """The same scaling, with the number that `range` stands for on this data."""
        if self.scale != "range":
            return self
        spread = float(np.ptp(data.returns))
        return RewardScaling(1000 / spread if spread > 0 else 1.0, self.shift)

    def __call__(self, data: Transitions) -> Array:
        return data.rewards * np.float32(self.fitted_to(data).scale) + np.float32(self.shift)


def to_batch(
    data: Transitions,
    task: int,
    scaler: Scaler,
    layout: Layout,
    rewards: RewardScaling = RewardScaling(),
) -> Batch:
    """A whole dataset."""
    return Batch(
        to_inputs(data.observations, scaler, layout),
        _padded(data.actions, layout.action_size, layout.device),
        torch.tensor(rewards(data), device=layout.device),
        to_inputs(data.next_observations, scaler, layout),
        torch.tensor(data.terminals, dtype=torch.float32, device=layout.device),
        task,
    )


def _padded(rows: Array, width: int, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(rows).to(device)
    return tensor if rows.shape[1] == width else pad(tensor, (0, width - rows.shape[1]))

"""A path with what the network predicts on it: the training targets, and their meaning."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cl_orl.algos.generative.paths import Pair, Path

EARLIEST = 0.001
"""Continuous times start here, since the noise's scale has no derivative at zero."""


class Noised(NamedTuple):
    x: Tensor
    target: Tensor
    """The noise z, or the velocity."""


@dataclass(frozen=True)
class Process:
    path: Path
    predicts_noise: bool
    """Otherwise it predicts the velocity, A' a + S' z."""
    training_steps: int | None = None
    """If given, it trains on the times 1/N ... 1 alone."""

    def times(self, uniform: Tensor) -> Tensor:
        """Training times, from numbers that are uniform on [0, 1)."""
        if self.training_steps:
            return ((uniform * self.training_steps).floor() + 1) / self.training_steps
        latest = 1 - EARLIEST if getattr(self.path, "bridge", False) else 1.0
        return EARLIEST + (latest - EARLIEST) * uniform

    def noised(self, actions: Tensor, t: Tensor, z: Tensor, e: Tensor | None = None) -> Noised:
        """`e` is the further noise of a path that blurs."""
        signal, noise = self.path.scales(t)
        x = torch.addcmul(signal * actions, noise, z)
        if self.predicts_noise:
            return Noised(x, z)
        signal_rate, noise_rate = self.path.rates(t)
        velocity = torch.addcmul(signal_rate * actions, noise_rate, z)
        if e is not None and (blur := self.path.blur(t)) is not None:
            return Noised(torch.addcmul(x, blur[0], e), torch.addcmul(velocity, blur[1], e))
        return Noised(x, velocity)

    def prediction(self, output: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """What a network's output predicts `Noised.target` to be.

        Noise is predicted as S x + A output. The implied action, (x - S z) / A, would otherwise
        carry the network's error times 1 / A, which reaches 150.
        """
        if not self.predicts_noise:
            return output
        signal, noise = self.path.scales(t)
        return torch.addcmul(noise * x, signal, output)

    def action_coefficients(self, t: Tensor) -> Pair:
        """p and q, such that the implied action is p x + q output."""
        signal, noise = self.path.scales(t)
        if self.predicts_noise:
            return signal, -noise
        signal_rate, noise_rate = self.path.rates(t)
        determinant = signal * noise_rate - signal_rate * noise
        return noise_rate / determinant, -noise / determinant

    def velocity(self, output: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """dx/dt, whichever the network predicts."""
        if not self.predicts_noise:
            return output
        (p, q), (signal_rate, noise_rate) = self.action_coefficients(t), self.path.rates(t)
        return signal_rate * (p * x + q * output) + noise_rate * self.prediction(output, x, t)

"""How a denoiser is trained on a path, and what its output then means."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cl_orl.algos.generative.paths import Pair, Path

EARLIEST = 0.001
"""Continuous times start here, since the noise's scale has no derivative at zero."""


class Noised(NamedTuple):
    """A noisy action x_t, and what the denoiser should predict for it."""

    x: Tensor
    target: Tensor
    """The noise z, the velocity or the clean sample."""


@dataclass(frozen=True)
class Process:
    """A path, together with what the denoiser predicts on it.

    Args:
        path: The schedule that mixes actions with noise.
        predicts_noise: Whether it predicts the noise z, or else the velocity A' a + S' z.
        training_steps: If this is N, training uses only the times 1/N, 2/N ... 1.
    """

    path: Path
    predicts_noise: bool
    training_steps: int | None = None

    def times(self, uniform: Tensor) -> Tensor:
        """Training times, from numbers that are uniform on [0, 1)."""
        if self.training_steps:
            return ((uniform * self.training_steps).floor() + 1) / self.training_steps
        latest = 1 - EARLIEST if getattr(self.path, "bridge", False) else 1.0
        return EARLIEST + (latest - EARLIEST) * uniform

    def noised(self, actions: Tensor, t: Tensor, z: Tensor, e: Tensor | None = None) -> Noised:
        """Mix actions with the noise `z` at times `t`. `e` is the noise for the path's `blur`."""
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
        """The p and q for which the denoiser's estimate of the action is p x + q output."""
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


class SampleProcess(Process):
    """A process whose denoiser predicts the clean sample itself."""

    def noised(self, actions: Tensor, t: Tensor, z: Tensor, e: Tensor | None = None) -> Noised:
        return Noised(super().noised(actions, t, z, e).x, actions)

    def prediction(self, output: Tensor, x: Tensor, t: Tensor) -> Tensor:
        return output

    def action_coefficients(self, t: Tensor) -> Pair:
        return torch.zeros_like(t), torch.ones_like(t)

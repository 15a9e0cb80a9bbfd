"""Probability paths x_t = A(t) a + S(t) z, between an action a and standard normal noise z."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]


class Path(ABC):
    """A schedule that mixes an action with more and more noise, as t goes from 0 to 1."""

    keeps_signal = False
    """Whether A(1) > 0, without which a prediction of the noise says nothing of the action."""

    @abstractmethod
    def scales(self, t: Tensor) -> Pair:
        """The scales of the action and of the noise: A(t) and S(t)."""

    @abstractmethod
    def rates(self, t: Tensor) -> Pair:
        """The derivatives of A and S in t."""

    def blur(self, t: Tensor) -> Pair | None:
        """The scale k(t) and its derivative, if training adds further noise k(t) e to x_t."""
        return None


@dataclass(frozen=True)
class VariancePreserving(Path):
    """The diffusion of Song et al., 2021, whose rate rises from `beta_min` to `beta_max`."""

    beta_min: float
    beta_max: float
    keeps_signal = True

    def scales(self, t: Tensor) -> Pair:
        log_variance = t * (-self.beta_min - (self.beta_max - self.beta_min) / 2 * t)
        return (log_variance / 2).exp(), (-log_variance.expm1()).sqrt()

    def rates(self, t: Tensor) -> Pair:
        signal, noise = self.scales(t)
        rate = -signal * (self.beta_min + (self.beta_max - self.beta_min) * t) / 2
        return rate, -signal * rate / noise


@dataclass(frozen=True)
class Cosine(Path):
    """The cosine schedule of Nichol and Dhariwal, 2021.

    The last of its `steps` keeps a thousandth of the signal's power, so that A(1) is not zero.
    """

    steps: int
    keeps_signal = True

    _SPEED, _FIRST_ANGLE = math.pi / 2.016, 0.008 * math.pi / 2.016

    def scales(self, t: Tensor) -> Pair:
        floor = math.sqrt(0.001) * math.cos(self._FIRST_ANGLE + self._SPEED * (1 - 1 / self.steps))
        signal = (self._FIRST_ANGLE + self._SPEED * t).cos().clamp_min(floor)
        signal = signal / math.cos(self._FIRST_ANGLE)
        return signal, (1 - signal.square()).clamp_min(0).sqrt()

    def rates(self, t: Tensor) -> Pair:
        signal, noise = self.scales(t)
        rate = (self._FIRST_ANGLE + self._SPEED * t).sin()
        rate = -self._SPEED / math.cos(self._FIRST_ANGLE) * rate
        return rate, -signal * rate / noise


@dataclass(frozen=True)
class Trigonometric(Path):
    """The generalised variance-preserving path (GVP) of Ma et al., 2024."""

    def scales(self, t: Tensor) -> Pair:
        return (math.pi / 2 * t).cos(), (math.pi / 2 * t).sin()

    def rates(self, t: Tensor) -> Pair:
        signal, noise = self.scales(t)
        return -math.pi / 2 * noise, math.pi / 2 * signal


@dataclass(frozen=True)
class Linear(Path):
    """The straight path A = 1 - t, S = t of flow matching.

    Args:
        sigma: The size of the further noise in Tong et al.'s conditional flow matching.
        bridge: Whether that noise is a Brownian bridge's, which vanishes at both ends.
    """

    sigma: float = 0.0
    bridge: bool = False

    def scales(self, t: Tensor) -> Pair:
        return 1 - t, t

    def rates(self, t: Tensor) -> Pair:
        return torch.full_like(t, -1.0), torch.ones_like(t)

    def blur(self, t: Tensor) -> Pair | None:
        if not self.sigma:
            return None
        if not self.bridge:
            return torch.full_like(t, self.sigma), torch.zeros_like(t)
        root = (t * (1 - t)).sqrt()
        return self.sigma * root, self.sigma * (0.5 - t) / root

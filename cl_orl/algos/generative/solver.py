"""From noise to an action, in steps on an even grid of times: DDIM (Song et al., 2021).

With eta = 1 its steps are DDPM's, and with eta = 0 on the linear path they are Euler's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cl_orl.algos.generative.process import EARLIEST, Process


class Level(NamedTuple):
    """One time on the solver's grid, with the path's scales there as plain numbers."""

    number: int
    signal: float
    noise: float
    from_x: float
    from_output: float
    """The implied action is from_x * x + from_output * the network's output."""

    @property
    def log_ratio(self) -> float:
        return math.log(self.signal / self.noise)


Estimate = Callable[[Tensor, Level], Tensor]
"""The action that x implies at this level."""


class Solver:
    """Turns noise into an action, by stepping from t = 1 to t = 0.

    Args:
        process: The path, and what the network predicts on it.
        steps: How many times it evaluates the network.
        eta: The fresh noise in each step: 0 is an ODE, and 1 is DDPM.
        clip: Whether each estimate of the action is clipped to [-1, 1].
        second_order: Whether two evaluations make one step of DPM-Solver++.
    """

    def __init__(
        self, process: Process, steps: int, eta: float, *, clip: bool, second_order: bool = False
    ) -> None:
        self.steps, self.eta, self.clip, self.second_order = steps, eta, clip, second_order
        self._end = EARLIEST if second_order else 0.0
        times = torch.linspace(1.0, self._end, steps + 1, dtype=torch.float64)
        columns = (*process.path.scales(times), *process.action_coefficients(times))
        self.levels = tuple(map(Level, range(steps + 1), *(column.tolist() for column in columns)))

    def times(self, device: torch.device) -> Tensor:
        """The time of each of the `levels`."""
        return torch.linspace(1.0, self._end, self.steps + 1, device=device)

    def __call__(self, estimate: Estimate, x: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        """Denoise `x`. Gradients flow if `estimate` has any. The result is not clipped."""

        def action(x: Tensor, level: Level) -> Tensor:
            return estimate(x, level).clamp(-1.0, 1.0) if self.clip else estimate(x, level)

        stride = 2 if self.second_order else 1
        for number in range(0, self.steps, stride):
            now, *middle, then = self.levels[number : number + stride + 1]
            implied = action(x, now)
            if middle:  # DPM-Solver++'s single step: Lu et al., 2022.
                (half,) = middle
                share = (half.log_ratio - now.log_ratio) / (then.log_ratio - now.log_ratio)
                again = action(self._step(x, implied, now, half, noise), half)
                implied = implied.lerp(again, 1 / (2 * share))
            x = self._step(x, implied, now, then, noise)
        return x

    def _step(
        self, x: Tensor, action: Tensor, now: Level, then: Level, noise: Callable[[], Tensor]
    ) -> Tensor:
        ratio = now.signal * then.noise / (then.signal * now.noise)
        fresh = self.eta * then.noise * math.sqrt(1 - ratio**2)
        kept = math.sqrt(max(then.noise**2 - fresh**2, 0.0)) / now.noise
        x = torch.add(x * kept, action, alpha=then.signal - kept * now.signal)
        return x.add(noise(), alpha=fresh) if fresh else x

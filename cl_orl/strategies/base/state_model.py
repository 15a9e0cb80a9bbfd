"""A diffusion model of the states of every task so far."""

import torch
from torch import Tensor

from cl_orl.algos.generative.paths import Trigonometric
from cl_orl.algos.generative.process import Process
from cl_orl.algos.generative.solver import Level, Solver
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.optimiser import descend
from cl_orl.nets.denoiser import Denoiser, DenoiserConfig
from cl_orl.nets.layout import Layout

_PROCESS = Process(Trigonometric(), predicts_noise=False)
_SOLVER = Solver(_PROCESS, steps=20, eta=0.0, clip=False)
_BATCH, _AT_ONCE, _LEARNING_RATE = 256, 2048, 3e-3


class StateModel:
    """A diffusion model that generates the states of any task that it has learned.

    It is told the task by a one-hot, and works on states standardised by that task's data.

    Args:
        layout: The learner's, which gives the size of a state and the number of tasks.
        width: The width of its three hidden layers.
    """

    def __init__(self, layout: Layout, width: int) -> None:
        own = Layout(0, layout.observation_size, layout.tasks, "one_hot", layout.device)
        self.network = Denoiser(DenoiserConfig((width,) * 3, "swish"), own)
        self.statistics: list[Tensor] = []
        """Each task's mean, standard deviation, least and largest value: [4, size]."""

    def learn(self, data: Batch, old: Batch | None, steps: int) -> None:
        """Learn the next task's states. `old` is what it generated for the earlier tasks."""
        states = data.observations
        spread = states.std(0, correction=0)
        self.statistics.append(torch.stack([states.mean(0), spread, *states.aminmax(dim=0)]))
        statistics = torch.stack(self.statistics)
        # Every task gets an equal part of a batch.
        new = max(1, _BATCH // len(statistics))

        def draw() -> Batch:
            parts = [data.sample(new), *([old.sample(_BATCH - new)] if old else [])]
            return Batch.concatenate(parts)

        def loss(rows: Batch) -> Tensor:
            mean, std, _, _ = statistics[rows.task_indices].unbind(1)
            clean = ((rows.observations - mean) / std.clamp_min(1e-6)).unsqueeze(1)
            times = _PROCESS.times(rows.uniform(1))
            x, target = _PROCESS.noised(clean, times.unsqueeze(2), torch.randn_like(clean))
            predicted = self.network(x, times, rows.observations[:, :0], rows.task)
            errors: Tensor = (predicted - target).square()
            return errors.mean((1, 2))

        group = Group("states", self.network, loss, loss, _LEARNING_RATE, cosine_decay=True)
        descend([group], draw, steps)

    def sample(self, task: int, count: int) -> Tensor:
        """Generate states of this task, within the range that its data had."""
        mean, std, low, high = self.statistics[task]
        noise = torch.randn(count, 1, len(mean), device=mean.device)
        states = torch.cat([self._denoised(task, x) for x in noise.split(_AT_ONCE)]).squeeze(1)
        return torch.clamp(states * std + mean, low, high)

    def _denoised(self, task: int, noise: Tensor) -> Tensor:
        given = self.network.given(noise[:, 0, :0], task)
        time_terms = given.time_terms(times := _SOLVER.times(noise.device))

        def estimate(x: Tensor, level: Level) -> Tensor:
            output = given(x, times[level.number], time_terms[level.number])
            return x * level.from_x + output * level.from_output

        return _SOLVER(estimate, noise, lambda: torch.randn_like(noise))

"""Inferring the task from what an episode shows, for strategies that have a policy for each."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.field_types import Count, Positive
from cl_orl.core.learner import Learner
from cl_orl.core.policy import Policy
from cl_orl.errors import UnsupportedError
from cl_orl.strategies.base.penalty import NO_ROWS
from cl_orl.strategies.base.routing import KeepsScales, RoutedPolicy
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.geometry import closest, k_means

_SAMPLES = 20_000


class Router(KeepsScales):
    """Act with the policy of the task under which the episode's states so far are most likely.

    Each task's states are modelled by a mixture of Gaussians, one for each k-means cluster. It
    changes nothing in training, and goes with another strategy: `--replay lora+router`.
    """

    capturable = True
    first_task = "own"
    unused = (*NO_ROWS, "replay_alpha")
    search_space = {"floor": "within:5"}
    components: Count = 4
    """The Gaussians for each task."""
    floor: Positive = 0.05
    """The least standard deviation in any direction. The observations are standardised."""

    def __init__(self) -> None:
        self.mixtures: list[tuple[Tensor, Tensor, Tensor]] = []
        """Each task's shares, means and covariances, in the units in which it was learned."""

    def check_learner(self, learner: Learner[Any]) -> None:
        if learner.layout.heads != "single":
            raise UnsupportedError(
                "router infers the task where the policy is not told it. Add --set heads=single."
            )

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        super().begin_task(task, learner)
        states = task.data.observations[torch.randperm(len(task.data))[:_SAMPLES]].cpu()
        starts = states[torch.arange(self.components) % len(states)]
        members = closest(states, k_means(states, starts)) == torch.arange(self.components)[:, None]
        weights = members / members.sum(1, keepdim=True).clamp_min(1)
        gaps = states - (means := weights @ states).unsqueeze(1)
        covariances = (weights.unsqueeze(2) * gaps).mT @ gaps
        self.mixtures.append((members.float().mean(1), means, covariances))

    def routed_policy(self, policies: Sequence[Policy]) -> Policy:
        if not self.mixtures:
            return policies[0]
        factors = torch.stack(self.factors)
        shares, means, covariances = (
            torch.stack(x).cpu() for x in zip(*self.mixtures, strict=True)
        )
        scales = factors.cpu().unsqueeze(1)
        covariances = covariances * scales.unsqueeze(2) * scales.unsqueeze(3)
        likelihood = Mixtures(shares, means * scales, covariances, self.floor, factors.device)
        return RoutedPolicy(policies[: len(factors)], factors, likelihood, decay=1.0)


class Mixtures:
    """The log-density of states under each task's mixture, up to a constant: [states, tasks]."""

    def __init__(
        self, shares: Tensor, means: Tensor, covariances: Tensor, floor: float, device: torch.device
    ) -> None:
        variances, axes = torch.linalg.eigh(covariances.double())
        stds = (variances.clamp_min(0) + floor**2).sqrt()
        whitening = (axes / stds.unsqueeze(2)).float()  # [tasks, components, columns, axes]
        self.matrix = whitening.permute(2, 0, 1, 3).flatten(1).to(device)
        self.centres = (means.unsqueeze(2) @ whitening).squeeze(2).to(device)
        self.heights = (shares.log() - stds.log().sum(2).float()).to(device)

    def __call__(self, states: Tensor) -> Tensor:
        gaps = (states @ self.matrix).unflatten(1, self.centres.shape) - self.centres
        return torch.logsumexp(self.heights - gaps.square().sum(3) / 2, dim=2)

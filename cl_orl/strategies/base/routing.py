"""Acting without a task label, by choosing among the tasks' policies within each episode."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.history_learner import State
from cl_orl.core.learner import Learner
from cl_orl.core.policy import Policy
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.task import Task

_EVIDENCE = "evidence"


class RoutedPolicy(Policy):
    """Lets the expert with the most evidence act, in each episode and at each step.

    Args:
        experts: Policies whose states have the same entries. They hand that state on to each other
            as it is, so just after a change of expert a history is in the last one's scale.
        factors: What has multiplied the observations' columns since each expert learned them.
        evidence: Gives the evidence for each expert in some observations: [episodes, experts].
        decay: The share of its evidence that an expert keeps from one step to the next.
    """

    def __init__(
        self,
        experts: Sequence[Policy],
        factors: Tensor,
        evidence: Callable[[Tensor], Tensor],
        decay: float,
    ) -> None:
        self.experts, self.factors = list(experts), factors
        self.evidence, self.decay = evidence, decay

    def start(self, episodes: int) -> State:
        own = {_EVIDENCE: self.factors.new_zeros(episodes, len(self.experts))}
        return self.experts[0].start(episodes) | own

    def act(
        self, observations: Tensor, rewards: Tensor, state: State, stream: torch.Generator | None
    ) -> tuple[Tensor, State]:
        evidence = self.decay * state[_EVIDENCE] + self.evidence(observations)
        chosen, past = evidence.argmax(1), {k: x for k, x in state.items() if k != _EVIDENCE}
        # An export has a symbolic number of rows, and has to hold every expert.
        is_exported = isinstance(observations.shape[0], torch.SymInt)
        found: list[Tensor] = []
        for index in range(len(self.experts)) if is_exported else chosen.unique().tolist():
            as_learned = observations / self.factors[index]
            actions, following = self.experts[index].act(as_learned, rewards, past, stream)
            own = [actions, *(following[name] for name in past)]
            pairs = zip(own, found or own, strict=True)
            found = [x.where((chosen == index).view(-1, *[1] * (x.ndim - 1)), y) for x, y in pairs]
        return found[0], dict(zip(past, found[1:], strict=True)) | {_EVIDENCE: evidence}


class KeepsScales(Strategy):
    """A strategy that knows how the observations have been rescaled since each task was learned."""

    capturable = True
    first_task = "plain"

    @cached_property
    def factors(self) -> list[Tensor]:
        """For each task so far, what has multiplied each column since then."""
        return []

    def rescale(self, factors: Tensor) -> None:
        self.factors[:] = [own * factors for own in self.factors]

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        super().begin_task(task, learner)
        self.factors.append(torch.ones_like(task.data.observations[0]))

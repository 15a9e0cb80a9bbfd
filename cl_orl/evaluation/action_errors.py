"""Scoring policies without a simulator, by how far their actions are from held-out ones."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from cl_orl.core.policy import LearnerPolicy, Policy, first_state
from cl_orl.data.transitions import Transitions
from cl_orl.errors import DivergedError
from cl_orl.evaluation.evaluator import Means
from cl_orl.nets.layout import Layout
from cl_orl.randomness import named_stream, seeded
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.inputs import Scaler, to_inputs

_LONGEST_REPLAY = 1000
"""A longer episode is shown to a policy with a history in pieces of so many steps."""


class HeldOutScorer:
    """Stands in for a `Scorer`. Its one measure is the mean squared `action_error`.

    A policy with a history is shown each episode's recorded states and rewards in turn.
    """

    def __init__(self, sequence: Sequence[SequenceTask], layout: Layout) -> None:
        self._layout, self._rows = layout, cache(lambda task: sequence[task].load_held_out())
        self.known: dict[str, Means | None] = {}
        """It stays empty, since a pass over these rows costs about as much as a policy's hash."""

    def means(
        self, policies: Sequence[Policy | None], scalers: Sequence[Scaler], episodes: int
    ) -> list[Means | None]:
        """The error of `policies[j]` on all of task j's held-out rows, or None without a policy."""
        return [
            None if policy is None else {"action_error": self._error(policy, task, scalers[task])}
            for task, policy in enumerate(policies)
        ]

    @torch.no_grad()
    def _error(self, policy: Policy, task: int, scaler: Scaler) -> float:
        data, layout = self._rows(task), self._layout
        inputs = to_inputs(data.observations, scaler, layout)
        noise = named_stream(layout.device, layout.seed, "evaluation noise")
        with seeded(layout.device, layout.seed, "held-out rows"):
            if type(policy) is LearnerPolicy and not policy.start(1):
                actions = policy.act(inputs, torch.zeros_like(inputs[:, 0]), {}, noise)[0]
            else:
                actions = _step_by_step(policy, data, inputs, layout, noise)
        own = actions[:, : data.actions.shape[1]].clamp(-1, 1).cpu().numpy()
        if not np.isfinite(own).all():
            raise DivergedError(f"The policy of task {task} gave an action that is not finite")
        return float(np.square(own - data.actions).mean(dtype=np.float64))


def _step_by_step(
    policy: Policy, data: Transitions, inputs: Tensor, layout: Layout, noise: torch.Generator
) -> Tensor:
    """Its action in each row, with all episodes side by side and the longest first."""
    firsts = np.flatnonzero(np.roll(data.ends, 1))
    places = np.arange(len(data)) - firsts[data.episode_ids]
    starts = np.flatnonzero(places % _LONGEST_REPLAY == 0)
    lengths = np.diff(starts, append=len(data))
    first_rows = torch.tensor(starts[np.argsort(-lengths, kind="stable")], device=layout.device)
    rewards = torch.tensor(data.rewards, device=layout.device)
    state = first_state(policy, len(starts), layout.device)
    actions = inputs.new_zeros(len(data), data.actions.shape[1])
    for step in range(lengths.max()):
        rows = first_rows[: np.count_nonzero(lengths > step)] + step
        state = {name: past[: len(rows)] for name, past in state.items()}
        taken, state = policy.act(inputs[rows], rewards[rows - 1] * min(step, 1), state, noise)
        actions[rows] = taken[:, : actions.shape[1]]
    return actions

"""Windows: consecutive steps of one episode, for the learners that read sequences.

A window is still one row of a `Batch`. The row's own step is in the usual columns, and the steps
around it are in its `extras`. So whatever draws, keeps, weighs or joins rows does so with windows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from cl_orl.core.batch import OTHER_OBSERVATIONS, Batch
from cl_orl.core.episodes import goes_on, returns_to_go

TIMESTEP, RETURN_TO_GO, _STEPS_LEFT = "timestep", "return_to_go", "steps_left"
_OTHER_ACTIONS, _OTHER_REWARDS, _OTHER_MASK = "other_actions", "other_rewards", "other_mask"


class Window(NamedTuple):
    """The span of steps that a learner reads around each row."""

    before: int = 0
    """The number of steps before the row's own."""
    after: int = 0
    """The number of steps after it."""

    @property
    def size(self) -> int:
        """K, the number of steps."""
        return self.before + 1 + self.after

    def offsets(self, device: torch.device) -> Tensor:
        """Return each step's distance from the row's own, on `device`: [K]."""
        return torch.arange(-self.before, self.after + 1, device=device)


class Windows(NamedTuple):
    """The window of each row of a batch, in time order. Steps outside the episode are padding."""

    observations: Tensor
    """[rows, K, size], and zero in the padding, as the actions and the rewards are."""
    actions: Tensor
    rewards: Tensor
    """[rows, K]"""
    returns_to_go: Tensor
    """The undiscounted sum of the episode's rewards, from each step on."""
    timesteps: Tensor
    """They count from 1, as d3rlpy's do, and are 0 in the padding."""
    mask: Tensor
    """1.0 for a real step, and 0.0 for padding."""


@dataclass(frozen=True, eq=False)
class Episodes(Batch):
    """Whole episodes in time order. Rows that are taken from it bring their windows along."""

    window: Window = Window()  # noqa: RUF009  (immutable)

    @classmethod
    def of(cls, data: Batch, episodes: Tensor, window: Window) -> "Episodes":
        """A dataset, given each row's episode. A terminal ends an episode too."""
        ends = ~goes_on(episodes) | (data.terminals > 0)
        places = torch.arange(len(data), device=episodes.device)
        first = torch.where(ends.roll(1), places, 0).cummax(0).values
        last = torch.where(ends, places, len(data)).flip(0).cummin(0).values.flip(0)
        extras = {TIMESTEP: places - first + 1, _STEPS_LEFT: last - places}
        extras[RETURN_TO_GO] = returns_to_go(data, episodes, 1.0)
        return cls(**vars(replace(data, extras=data.extras | extras)), window=window)

    def __getitem__(self, rows: Tensor | slice | Sequence[int]) -> Batch:
        chosen = self.indices(rows)
        taken = super().__getitem__(chosen)
        extras, before = dict(taken.extras), self.window.before
        offsets = torch.arange(-before, self.window.after, device=chosen.device)
        offsets = offsets + (offsets >= 0)
        steps_left = extras.pop(_STEPS_LEFT).unsqueeze(1)
        is_real = (offsets + extras[TIMESTEP].unsqueeze(1) > 0) & (offsets <= steps_left)
        others, mask = (chosen.unsqueeze(1) + offsets * is_real).flatten(), is_real.float()
        # The engine watches PyTorch's functions to count rehearsed rows, and a window is one row.
        with torch._C.DisableTorchFunction():
            observations, actions, rewards = (
                column.index_select(0, others).view(*mask.shape, *column.shape[1:])
                for column in (self.observations, self.actions, self.rewards)
            )
        extras[OTHER_OBSERVATIONS] = observations * mask.unsqueeze(2)
        extras[_OTHER_ACTIONS] = actions * mask.unsqueeze(2)
        return replace(taken, extras=extras | {_OTHER_REWARDS: rewards * mask, _OTHER_MASK: mask})

    def self_contained(self) -> Batch:
        return self[:]


def _running_sums(rows: Tensor) -> Tensor:
    """`cumsum` along each row. On a GPU that adds floats in an order that can vary."""
    if rows.is_cpu:
        return rows.cumsum(1)
    return rows.unsqueeze(1).expand(-1, rows.shape[1], -1).tril().sum(2)


def windows_of(rows: Batch, window: Window) -> Windows:
    """Return the steps around each row, in time order.

    A made-up row is an episode of one step, with a return-to-go of 0.

    Args:
        rows: Rows of a learner that reads windows.
        window: That learner's `window_span`.

    Returns:
        `observations` and `actions`, as [rows, K, size], and `rewards`, `returns_to_go`,
        `timesteps` and `mask`, as [rows, K]. The mask is 0.0 outside the episode.
    """
    rows, before = rows.self_contained(), window.before

    def around(own: Tensor, name: str) -> Tensor:
        others = rows.extras.get(name)
        if others is None:
            others = own.new_zeros(own.shape[0], window.size - 1, *own.shape[1:])
        return torch.cat([others[:, :before], own.unsqueeze(1), others[:, before:]], dim=1)

    zeros = torch.zeros_like(rows.rewards)
    rewards, mask = around(rows.rewards, _OTHER_REWARDS), around(zeros + 1, _OTHER_MASK)
    earned = _running_sums(rewards) - rewards
    returns = rows.extras.get(RETURN_TO_GO, zeros).unsqueeze(1) + (earned[:, before, None] - earned)
    timestep = rows.extras.get(TIMESTEP, zeros.long()).clamp_min(1).unsqueeze(1)
    return Windows(
        around(rows.observations, OTHER_OBSERVATIONS),
        around(rows.actions, _OTHER_ACTIONS),
        rewards,
        returns * mask,
        (timestep + window.offsets(mask.device)) * mask.long(),
        mask,
    )

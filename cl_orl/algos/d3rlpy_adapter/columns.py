"""The columns of d3rlpy's batches that come from a row's place in its episode."""

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.episodes import goes_on

NEXT_ACTIONS, RETURNS_TO_GO = "next_actions", "returns_to_go"


def next_actions(data: Batch, episodes: Tensor) -> Tensor:
    """The following row's action. An episode's last row has none, and its own stands in."""
    return torch.where(goes_on(episodes)[:, None], data.actions.roll(-1, 0), data.actions)


def returns_to_go(data: Batch, episodes: Tensor, gamma: float) -> Tensor:
    """The discounted rewards from each row up to a terminal, or to the end of its episode."""
    returns, discounts = data.rewards, gamma * goes_on(episodes) * (1 - data.terminals)
    reach = 1
    while discounts.any():  # Each round doubles the number of rewards that a row has summed.
        returns = returns + discounts * returns.roll(-reach)
        discounts = discounts * discounts.roll(-reach)
        reach *= 2
    return returns

"""Where episodes begin and end, from the episode of each row in time order."""

import torch
from torch import Tensor

from cl_orl.core.batch import Batch


def episode_lengths(episodes: Tensor) -> Tensor:
    """The number of rows in each episode."""
    lengths: Tensor = episodes.unique_consecutive(return_counts=True)[1]
    return lengths


def goes_on(episodes: Tensor) -> Tensor:
    """For each row, whether the next row belongs to the same episode."""
    return torch.cat([episodes[1:] == episodes[:-1], episodes.new_zeros(1, dtype=torch.bool)])


def episode_starts(episodes: Tensor, count: int) -> Tensor:
    """The first rows of random episodes. None repeats before all have been drawn."""
    lengths = episode_lengths(episodes)
    starts: Tensor = (lengths.cumsum(0) - lengths)[torch.randperm(len(lengths))]
    return starts.repeat(-(-count // len(starts)))[:count]


def returns_to_go(data: Batch, episodes: Tensor, gamma: float) -> Tensor:
    """The discounted rewards from each row up to a terminal, or to the end of its episode."""
    returns, discounts = data.rewards, gamma * goes_on(episodes) * (1 - data.terminals)
    reach = 1
    while discounts.any():  # Each round doubles the number of rewards that a row has summed.
        returns = returns + discounts * returns.roll(-reach)
        discounts = discounts * discounts.roll(-reach)
        reach *= 2
    return returns

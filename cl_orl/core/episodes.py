"""Where episodes begin and end, from the episode of each row in time order."""

import torch
from torch import Tensor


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

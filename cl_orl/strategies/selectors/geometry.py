"""Distances among states, and the first rows of episodes."""

import torch
from torch import Tensor

_DISTANCES_AT_ONCE = 2**23


class StateSpace:
    """Exact neighbour search over every dimension of these states, standardised."""

    def __init__(self, states: Tensor) -> None:
        self._mean, std = states.mean(0), states.std(0, correction=0)
        self._std = std.where(std > 1e-6, 1.0)
        self._points = self.standardised(states)
        self._lengths = self._points.square().sum(1)

    def standardised(self, states: Tensor) -> Tensor:
        return (states - self._mean) / self._std

    def nearest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each of these rows, the squared distances to its nearest rows, and those rows.

        A row is among its own nearest. They come in no order.
        """
        count, found = min(count, len(self._points)), []
        for part in rows.split(max(1, _DISTANCES_AT_ONCE // len(self._points))):
            partial = torch.addmm(self._lengths, self._points[part], self._points.T, alpha=-2)
            found.append(partial.topk(count, largest=False, sorted=False))
        distances, indices = map(torch.cat, zip(*found, strict=True))
        return distances + self._lengths[rows, None], indices


def episode_starts(episodes: Tensor, count: int) -> Tensor:
    """The first rows of random episodes. None repeats before all have been drawn."""
    lengths = episodes.unique_consecutive(return_counts=True)[1]
    starts: Tensor = (lengths.cumsum(0) - lengths)[torch.randperm(len(lengths))]
    return starts.repeat(-(-count // len(starts)))[:count]

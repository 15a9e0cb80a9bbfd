"""Weights that make an actor imitate a dataset's better episodes more than its worse ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.episodes import episode_lengths

_LOG_WEIGHTS = "log_episode_weights"
_LEAST_SPREAD = 0.2
"""Returns that differ by much less than this share of their size count as alike."""
_RIDGES = (0.01, 0.1, 1.0, 10.0, 100.0, 1e6)
"""The penalties that the regression on first states chooses from, for each episode."""


@dataclass
class EpisodeWeightSettings:
    """What cl-orl adds to d3rlpy's config for a learner that can weight episodes.

    Args:
        favour_returns: How much more the actor learns from episodes with a high return. The best
            count up to exp(favour_returns) times as much as the worst, and at 0 all count alike.
    """

    favour_returns: float = 0.0


def episode_weight_columns(data: Batch, episodes: Tensor, favour: float) -> dict[str, Tensor]:
    """A learner's `extras`, from which `by_episode` reads these weights.

        w = sigmoid(favour * clip((R - V(s_0)) / spread, -1, 1)), scaled to a mean of 1

    R is the return of the row's episode, and V(s_0) what its first state leads one to expect, so
    that a hard start does not count against an episode. Where the data mixes two gaits, an actor
    that imitates both has neither, and falls.

    After Hong et al., "Harnessing Mixed Offline Reinforcement Learning Datasets via Trajectory
    Weighting", 2023.
    """
    if not favour:
        return {}
    lengths = episode_lengths(episodes.cpu())
    ends = lengths.cumsum(0)
    returns = data.rewards.cpu().double().cumsum(0)[ends - 1].diff(prepend=torch.zeros(1))
    shares = lengths / lengths.sum().double()
    gaps = _unexplained(returns, data[ends - lengths].observations.cpu().double())
    variance = shares @ (returns - shares @ returns).square()
    spread = variance.sqrt().maximum(_LEAST_SPREAD * (shares @ returns.abs())).clamp_min(1e-30)
    weights = (favour * ((gaps - shares @ gaps) / spread).clamp(-1, 1)).sigmoid()
    logs = (weights / (shares @ weights)).log().repeat_interleave(lengths)
    return {_LOG_WEIGHTS: logs.to(data.rewards)}


def by_episode(losses: Tensor, batch: Batch) -> Tensor:
    """Each row's loss times its episode's weight. A row that comes from no episode counts once."""
    return losses * batch.extras[_LOG_WEIGHTS].exp() if _LOG_WEIGHTS in batch.extras else losses


def _unexplained(returns: Tensor, starts: Tensor) -> Tensor:
    """What is left of each return after a ridge regression on the other episodes' first states.

    Of the penalties, the one that leaves least is taken. So where first states tell nothing,
    nothing but the mean is subtracted.
    """
    count, centred = len(returns), returns - returns.mean()
    if count == 1:
        return centred
    starts = (starts - starts.mean(0)) / starts.std(0).clamp_min(1e-6)
    axes, lengths, _ = torch.linalg.svd(starts, full_matrices=False)
    kept = lengths**2 / (lengths**2 + count * returns.new_tensor(_RIDGES)[:, None])
    leverage = 1 / count + kept @ axes.square().T
    left = (centred - (kept * (centred @ axes)) @ axes.T) / (1 - leverage)
    best: Tensor = left[left.square().sum(1).argmin()]
    return best

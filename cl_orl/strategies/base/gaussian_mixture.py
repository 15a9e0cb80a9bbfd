"""A few kilobytes that describe where a task's rows lie, and drawing new rows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cl_orl.nets.products import product
from cl_orl.strategies.selectors.geometry import closest, k_means

_MOST_COMPONENTS = 12
_ROWS_PER_COLUMN = 2
"""A component has on average at least this many points for each column, to fix its covariance."""
_JITTER = 1e-8
"""Added to each standardised variance, since Cholesky's method needs a definite matrix."""


@dataclass(frozen=True)
class GaussianMixture:
    """Gaussians with full covariances, one for each cluster of some points, in half precision.

    It models only the columns that move, and standardises them so that any units fit.
    """

    centre: Tensor
    """Each column's mean: [columns]."""
    scale: Tensor
    """Each column's standard deviation, which is exactly 0 if it is constant: [columns]."""
    shares: Tensor
    """The share of the points in each component: [components]."""
    means: Tensor
    """[components, moving columns]"""
    factors: Tensor
    """The lower triangle of each covariance's Cholesky factor: [components, entries]."""

    @classmethod
    def fit(cls, points: Tensor, nbytes: int) -> "GaussianMixture":
        """Model `points`, which are in random order, with up to 12 components that fit `nbytes`.

        There is always at least one, however wide the points are.
        """
        centre, moves = points.mean(0), points.amax(0) > points.amin(0)
        scale = points.std(0, correction=0) * moves
        points = ((points - centre) / scale)[:, scale > 0]
        size = points.shape[1]
        affordable = (nbytes - centre.nbytes - scale.nbytes) // (size * (size + 3) + 4)
        supported = len(points) // (_ROWS_PER_COLUMN * max(1, size))
        count = max(1, min(affordable, supported, _MOST_COMPONENTS))
        places = closest(points, k_means(points, points[:count]))
        clusters = [points[places == place].double() for place in places.unique()]
        shares = centre.new_tensor([len(cluster) / len(points) for cluster in clusters])
        means = torch.stack([cluster.mean(0) for cluster in clusters])
        factors = torch.stack([_cholesky_factor(cluster) for cluster in clusters])
        return cls(centre, scale, shares, means.half(), factors[:, _lower(means)].half())

    def rescaled(self, factors: Tensor) -> "GaussianMixture":
        """The model of the same points, with their first columns multiplied by `factors`."""
        factors = torch.cat([factors, torch.ones_like(self.scale[len(factors) :])])
        return replace(self, centre=self.centre * factors, scale=self.scale * factors)

    def components(self) -> tuple[Tensor, Tensor]:
        """Each component's mean m and factor F in the points' units, so that a draw is m + F z."""
        moves, count = self.scale > 0, len(self.shares)
        means = self.centre.new_zeros(count, len(moves))
        means[:, moves] = self.means.float()
        factors = self.centre.new_zeros(count, len(moves), len(moves))
        factors[:, (moves[:, None] & moves).tril()] = self.factors.float()
        return self.centre + self.scale * means, self.scale[:, None] * factors


class MixtureSampler:
    """Draws from several mixtures in equal parts, at a cost that does not grow with their number.

    Args:
        mixtures: They have the same columns.
    """

    def __init__(self, mixtures: Sequence[GaussianMixture]) -> None:
        means, factors = zip(*(mixture.components() for mixture in mixtures), strict=True)
        self.means, self.factors = torch.cat(means), torch.cat(factors)
        shares = [mixture.shares for mixture in mixtures]
        self.bounds = torch.cat(shares).cumsum(0)[:-1] / len(mixtures)
        """Each component has the part of [0, 1) that lies before its bound and after the last."""
        owners = [torch.full_like(own, place) for place, own in enumerate(shares)]
        self.owners = torch.cat(owners).long()

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw `count` points. Also return the place of the mixture that each came from."""
        device = self.means.device
        # Evenly spaced from a random start, so that no mixture is left out of an update by chance.
        places = (torch.arange(count, device=device) + torch.rand(1, device=device)) / count
        chosen = torch.searchsorted(self.bounds, places)
        noise = torch.randn(count, self.means.shape[1], 1, device=device)
        gaps = product(self.factors.index_select(0, chosen), noise).squeeze(2)
        return self.means.index_select(0, chosen) + gaps, self.owners.index_select(0, chosen)


def _cholesky_factor(points: Tensor) -> Tensor:
    gaps = points - points.mean(0)
    jitter = _JITTER * torch.eye(points.shape[1], dtype=points.dtype, device=points.device)
    factor: Tensor = torch.linalg.cholesky(gaps.T @ gaps / len(points) + jitter)
    return factor


def _lower(points: Tensor) -> Tensor:
    """The mask of the lower triangle of these points' covariance."""
    return points.new_ones(points.shape[1], points.shape[1], dtype=torch.bool).tril()

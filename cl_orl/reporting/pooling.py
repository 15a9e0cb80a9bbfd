"""Means over runs whose seeds are crossed with task orders.

A run's value is modelled as a true mean, plus an effect of its order, an effect of its seed and
noise. Runs that share an order or a seed are therefore not independent, and the standard error has
to count how many orders and how many seeds there are, and not how many runs.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import factorial, isnan, nan, prod, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc

from cl_orl.reporting.statistics import Array, Mean, resampled_shares

Order = tuple[int, ...]
"""The tasks as they were learned. Each has a number of its own, which a repeated task keeps."""


class Trial(NamedTuple):
    """An order and a seed. Two methods' runs are paired if they have the same."""

    order: Order
    seed: int


class OrderEffect(NamedTuple):
    """How much the task order moves a value."""

    deviation: float = nan
    """The standard deviation between orders, without what the seeds' noise adds to it."""
    p_value: float = nan
    """Of the F test that the orders have the same mean."""


class Design:
    """The orders and seeds of some runs. Its methods take a value for each run, in turn."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = tuple(trials)
        self.orders = sorted({trial.order for trial in trials})
        self.seeds = sorted({trial.seed for trial in trials})

    def mean(self, values: ArrayLike) -> Mean:
        """The mean over all possible orders and seeds. Each order weighs the same."""
        values = np.asarray(values, dtype=float)
        if len(self.orders) < 2:
            return Mean.of(values)
        value = float(self.weights @ values)
        if len(self.seeds) < 2 or isnan(value):
            return Mean(value)
        if len(values) == len(self.orders):  # Orders and seeds cannot be told apart.
            return Mean.of(values)
        # Subtracting a run's value changes no sum of squares, but equal runs then give exactly 0.
        *parts, spread = (
            self._quadratic_forms @ (shifted := values - values[0]) @ shifted
        ).tolist()
        variance, freedom = _combined(parts, self._freedoms)
        return Mean(value, sqrt(variance), freedom, sqrt(max(spread, 0)))

    def order_means(self, values: ArrayLike) -> Array:
        """The mean over seeds in each of `orders`."""
        return np.asarray(self._averaging @ np.asarray(values, dtype=float))

    def order_effect(self, values: ArrayLike) -> OrderEffect:
        """The analysis of variance of the orders, with seeds as blocks if orders share them."""
        values = np.asarray(values, dtype=float)
        if len(self.orders) < 2:
            return OrderEffect()
        are_crossed = self._freedoms[2] > 0
        without = self._of_seed if are_crossed else np.ones((len(values), 1))
        smaller = _projection(without)
        larger = _projection(np.hstack([without, self._of_order]))
        between, within = round(np.trace(larger - smaller)), round(len(values) - np.trace(larger))
        if between < 1 or within < 1 or np.isnan(values).any():
            return OrderEffect()
        signal = _squares(larger - smaller, values) / between
        noise = _squares(np.eye(len(values)) - larger, values) / within
        runs_per_order = np.trace(self._of_order.T @ (larger - smaller) @ self._of_order) / between
        deviation = sqrt(max(signal - noise, 0) / runs_per_order)
        if noise == 0:
            return OrderEffect(deviation, float(signal == 0))
        return OrderEffect(deviation, float(fdtrc(between, within, signal / noise)))

    def resampled(self, stream: np.random.Generator) -> Array:
        """Each run's weight: first in the sample itself, then in each of the bootstrap's resamples.

        Seeds and orders are drawn independently, as in Owen's (2007) pigeonhole bootstrap.
        """
        weights = resampled_shares(len(self.seeds), stream) @ self._of_seed.T * self.weights
        if len(self.orders) > 1 and self._share_of_orders < 1:
            weights *= resampled_shares(len(self.orders), stream) @ self._of_order.T
            weights[~weights.any(axis=1)] = self.weights  # It drew only runs that are missing.
        return np.asarray(weights / (weights @ np.ones(len(self.trials)))[:, None])

    @cached_property
    def weights(self) -> Array:
        """Each run's share of the mean."""
        return np.asarray(self._averaging.mean(axis=0))

    @cached_property
    def _of_order(self) -> Array:
        """Runs x orders, with 1 where the run has the order."""
        return np.eye(len(self.orders))[[self.orders.index(x.order) for x in self.trials]]

    @cached_property
    def _of_seed(self) -> Array:
        return np.eye(len(self.seeds))[[self.seeds.index(x.seed) for x in self.trials]]

    @cached_property
    def _averaging(self) -> Array:
        """The matrix that takes the runs' values to each order's mean."""
        return np.asarray((self._of_order / self._of_order.sum(axis=0)).T)

    @cached_property
    def _share_of_orders(self) -> float:
        """How many of the possible orders were run, from 0 to 1."""
        order = self.orders[0]
        possible = factorial(len(order)) // prod(map(factorial, Counter(order).values()))
        return len(self.orders) / possible

    @cached_property
    def _projections(self) -> tuple[Array, Array]:
        """Onto what seeds explain beyond the orders, and onto what neither explains."""
        both = _projection(np.hstack([self._of_order, self._of_seed]))
        return both - _projection(self._of_order), np.eye(len(both)) - both

    @cached_property
    def _freedoms(self) -> list[int]:
        """Those of the orders, the seeds and the noise."""
        return [len(self.orders) - 1, *(round(np.trace(x)) for x in self._projections)]

    @cached_property
    def _quadratic_forms(self) -> Array:
        """Matrices M for which `values @ M @ values` gives each part of the mean's variance.

        The parts come from the variance of the orders' means, and from the mean squares of the
        seeds and the noise. A fourth matrix gives the variance of the runs.
        """
        centred, count = self._averaging - self.weights, len(self.trials)
        sums = zip((centred.T @ centred, *self._projections), self._freedoms, strict=True)
        squares = np.stack([x / freedom if freedom else 0 * x for x, freedom in sums])
        of_runs = (np.eye(count) - 1 / count) / (count - 1)
        return np.stack([*(squares * self._error_weights[:, None, None]), of_runs])

    @cached_property
    def _error_weights(self) -> Array:
        """The weights of those three in an unbiased estimate of the mean's variance.

        With O orders by S seeds and none missing, they give (MS_seeds + (1 - f) (MS_orders -
        MS_noise)) / (O S), where f is `_share_of_orders` (Cornfield and Tukey, 1956).
        """
        count, share = len(self.orders), self._share_of_orders
        by_seed = self._averaging @ self._of_seed
        overlaps = by_seed @ by_seed.T
        # In units of the seeds' variance: what an order's mean has of it, and what two share.
        own = np.trace(overlaps) / count
        shared = (overlaps.sum() - np.trace(overlaps)) / (count * (count - 1))
        runs_per_seed = (len(self.trials) - count) / self._freedoms[1]
        of_seeds = (shared + share * (own - shared) / count) / runs_per_seed
        return np.array([(1 - share) / count, of_seeds, share * own / count - of_seeds])


class Sample(NamedTuple):
    """A value for each run of a design."""

    design: Design
    values: Array

    @property
    def mean(self) -> Mean:
        return self.design.mean(self.values)

    @property
    def order_range(self) -> float:
        """The highest of the orders' means, less the lowest."""
        return float(np.ptp(self.design.order_means(self.values)))

    def paired_less(self, other: "Sample") -> "Sample":
        """The differences from another sample, at the orders and seeds that both have."""
        ours, theirs = (dict(zip(x.design.trials, x.values, strict=True)) for x in (self, other))
        shared = tuple(trial for trial in ours if trial in theirs)
        return Sample(design_of(shared), np.array([ours[x] - theirs[x] for x in shared]))

    def less(self, other: "Sample") -> Mean:
        """The difference of the two means. It is paired if both have the same orders and seeds."""
        if self.design.trials == other.design.trials:
            return self.design.mean(self.values - other.values)
        return self.mean.less(other.mean)


@lru_cache(maxsize=256)
def design_of(trials: tuple[Trial, ...]) -> Design:
    """The design of these runs. Most methods have the same, and so share its matrices."""
    return Design(trials)


def _combined(parts: Sequence[float], freedoms: Sequence[int]) -> tuple[float, float]:
    """The sum of the orders', the seeds' and the noise's parts, and its degrees of freedom.

    Those are Satterthwaite's. The noise's part is negative, and where it nearly cancels the others
    they would be near 0, so both results have a floor. The floors were chosen by simulation, for
    the coverage that docs/metrics.md reports.
    """
    of_orders, of_seeds = (max(part, 0) for part in parts[:2])
    variance = max(sum(parts), min(of_orders, of_seeds))
    if variance <= 0 or of_orders + of_seeds == 0:
        return max(variance, 0.0), freedoms[0]
    freedom = 1 / sum((x / variance) ** 2 / max(n, 1) for x, n in zip(parts, freedoms, strict=True))
    typical = (of_orders + of_seeds) / (of_orders / freedoms[0] + of_seeds / freedoms[1])
    return variance, max(freedom, sqrt(typical * min(freedoms[:2])))


def _projection(columns: Array) -> Array:
    return np.asarray(columns @ np.linalg.pinv(columns, 1e-10))


def _squares(projection: Array, values: Array) -> float:
    """The sum of squares of the projected values, or 0 if it is only rounding error."""
    total = float(np.square(projection @ values).sum())
    return total if total > 1e-20 * float(values @ values) else 0.0

"""Estimates with 95% intervals, as functions of arrays. NaN stands for undefined."""

from collections.abc import Sequence
from math import isnan, nan, sqrt
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

Array = NDArray[np.float64]
Spread = Literal["ci", "se", "std"]
"""What follows a mean: half its 95% interval, its standard error, or the runs' deviation."""

RESAMPLES = 2000
SIGNIFICANCE = 0.05
_TAIL = SIGNIFICANCE / 2


class Estimate(NamedTuple):
    """A statistic and the ends of its 95% interval. Whatever is unknown is NaN."""

    value: float = nan
    low: float = nan
    high: float = nan


class Mean(NamedTuple):
    """A mean over runs, with what Student's t needs for an interval and a test."""

    value: float = nan
    error: float = nan
    """The standard error."""
    freedom: float = nan
    """The degrees of freedom of `error`."""
    deviation: float = nan
    """The standard deviation of the runs."""

    @classmethod
    def of(cls, samples: ArrayLike) -> "Mean":
        """The mean of independent samples. One sample has no error."""
        values = np.asarray(samples, dtype=float)
        if (count := len(values)) < 2:
            return cls(*values.tolist())
        value = float(values.sum()) / count
        deviation = sqrt(float(np.square(values - value).sum()) / (count - 1))
        return cls(value, deviation / sqrt(count), count - 1, deviation)

    @classmethod
    def average(cls, means: Sequence["Mean"]) -> "Mean":
        """The mean of independent means, with Satterthwaite's degrees of freedom."""
        count, variance = len(means), sum(x.error**2 for x in means)
        value = sum(x.value for x in means) / count
        if not variance > 0:
            return cls(value, variance, sum(x.freedom for x in means))
        return cls(value, sqrt(variance) / count, _freedom_of_sum(means))

    def margin(self, spread: Spread = "ci") -> float:
        """The number after the ±."""
        if spread == "ci":
            return float(stdtrit(self.freedom, 1 - _TAIL) * self.error)
        return self.error if spread == "se" else self.deviation

    def interval(self, spread: Spread = "ci") -> Estimate:
        margin = self.margin(spread)
        return Estimate(self.value, self.value - margin, self.value + margin)

    @property
    def p_value(self) -> float:
        """Of the two-sided t test that the true mean is 0."""
        if self.error == 0:
            return float(self.value == 0)
        return float(2 * stdtr(self.freedom, -abs(self.value) / self.error))

    def less(self, other: "Mean") -> "Mean":
        """The difference from an independent mean, as in Welch's t test."""
        difference, variance = self.value - other.value, self.error**2 + other.error**2
        if isnan(variance):
            return Mean(difference)
        deviation = sqrt(self.deviation**2 + other.deviation**2)
        if variance == 0:
            return Mean(difference, 0.0, self.freedom + other.freedom, deviation)
        return Mean(difference, sqrt(variance), _freedom_of_sum((self, other)), deviation)


def _freedom_of_sum(means: Sequence[Mean]) -> float:
    variance = sum(x.error**2 for x in means)
    return 1 / sum((x.error**2 / variance) ** 2 / x.freedom for x in means)


def mean(samples: ArrayLike) -> Estimate:
    """The mean of independent samples, with Student's t interval. One sample has no interval."""
    return Mean.of(samples).interval()


def holm(p_values: ArrayLike) -> Array:
    """Adjust p-values for their number, by Holm's method. A NaN is no test, and stays NaN."""
    values = np.array(p_values, dtype=float)
    count = np.count_nonzero(~np.isnan(values))
    rising = values.argsort()[:count]
    values[rising] = np.maximum.accumulate(values[rising] * np.arange(count, 0, -1)).clip(max=1)
    return values


def resampled_shares(size: int, stream: np.random.Generator) -> Array:
    """Each item's share: first of a sample itself, then of each of the bootstrap's resamples."""
    draws = np.vstack([np.arange(size), stream.integers(size, size=(RESAMPLES, size))])
    places = draws + size * np.arange(len(draws))[:, None]
    return np.bincount(places.ravel(), minlength=draws.size).reshape(draws.shape) / size

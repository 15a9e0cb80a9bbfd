"""Estimates with 95% intervals, as functions of arrays. NaN stands for undefined."""

from collections.abc import Sequence
from math import nan, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]

RESAMPLES = 2000
_TAIL = 0.025


class Estimate(NamedTuple):
    """A statistic and the ends of its 95% interval. Whatever is unknown is NaN."""

    value: float = nan
    low: float = nan
    high: float = nan


def mean(samples: ArrayLike) -> Estimate:
    """The mean, with Student's t interval. One sample has no interval."""
    values = np.asarray(samples, dtype=float)
    if len(values) < 2:
        return Estimate(*values.tolist())
    return _student(values.mean(), values.var(ddof=1) / len(values), len(values) - 1)


def unpaired_difference(first: Array, second: Array) -> Estimate:
    """The difference of two means, with Welch's t interval."""
    difference = float(first.mean() - second.mean())
    counts = np.array([len(first), len(second)])
    if counts.min() < 2:
        return Estimate(difference)
    variances = np.array([first.var(ddof=1), second.var(ddof=1)]) / counts
    if not variances.any():
        return Estimate(difference, difference, difference)
    shares = variances / variances.sum()
    return _student(difference, variances.sum(), 1 / (shares**2 / (counts - 1)).sum())


def interquartile_mean(strata: Sequence[Array]) -> Estimate:
    """The mean of the middle half of all scores, with a stratified bootstrap interval.

    Each stratum is one sequence's seeds, and weighs the same however many those are. With
    equal numbers this is the IQM of Agarwal et al. (2021).
    """
    total = sum(map(len, strata))
    weights = np.concatenate([np.full(len(s), total / len(strata) / len(s)) for s in strata])
    stream = np.random.default_rng(0)
    scores = np.hstack([stratum[_draws(len(stratum), stream)] for stratum in strata])
    order = scores.argsort(axis=1)
    cut = total // 4
    reached = weights[order].cumsum(axis=1).clip(cut, total - cut)
    inside = np.diff(reached, axis=1, prepend=cut)
    middle = (np.take_along_axis(scores, order, axis=1) * inside).sum(axis=1) / (total - 2 * cut)
    return _percentiles(middle, strata)


def probability_of_improvement(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """The chance that a run of `first` beats a run of `second` in a stratum picked at random.

    A tie counts half (Agarwal et al., 2021). The interval is a stratified bootstrap's.
    """
    stream = np.random.default_rng(0)
    chances = []
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        rows, columns = (_counts(_draws(size, stream)) for size in wins.shape)
        chances.append((rows @ wins * columns).sum(axis=1) / wins.size)
    return _percentiles(np.mean(chances, axis=0), [*first, *second])


def _student(value: float, variance: float, freedom: float) -> Estimate:
    margin = stdtrit(freedom, 1 - _TAIL) * sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin))


def _draws(size: int, stream: np.random.Generator) -> NDArray[np.int64]:
    """Indices into a sample: first the sample itself, then a row for each resample."""
    return np.vstack([np.arange(size), stream.integers(size, size=(RESAMPLES, size))])


def _counts(draws: NDArray[np.int64]) -> Array:
    """How often each row drew each index."""
    places = draws + draws.shape[1] * np.arange(len(draws))[:, None]
    return np.bincount(places.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def _percentiles(values: Array, strata: Sequence[Array]) -> Estimate:
    """`values` has a statistic for each row of `_draws`."""
    if min(map(len, strata)) < 2:  # Resampling one seed would pass it off as free of noise.
        return Estimate(float(values[0]))
    return Estimate(float(values[0]), *np.quantile(values[1:], [_TAIL, 1 - _TAIL]).tolist())

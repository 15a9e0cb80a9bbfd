"""Statistics across sequences, with the stratified bootstrap of Agarwal et al. (2021)."""

from collections.abc import Sequence

import numpy as np

from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.statistics import SIGNIFICANCE, Array, Estimate


def interquartile_mean(strata: Sequence[Sample]) -> Estimate:
    """The mean of the middle half of all scores.

    Each stratum is one sequence's runs, and weighs the same however many those are. With
    equal numbers this is the IQM of Agarwal et al. (2021).
    """
    stream = np.random.default_rng(0)
    scores = np.concatenate([stratum.values for stratum in strata])
    total, cut, rising = len(scores), len(scores) // 4, scores.argsort()
    weights = np.hstack([x.design.resampled(stream) for x in strata]) * total / len(strata)
    reached = weights[:, rising].cumsum(axis=1).clip(cut, total - cut)
    inside = np.diff(reached, axis=1, prepend=cut)
    return _percentiles(inside @ scores[rising] / (total - 2 * cut), strata)


def probability_of_improvement(first: Sequence[Sample], second: Sequence[Sample]) -> Estimate:
    """The chance that a run of `first` beats a run of `second` in a stratum picked at random.

    A tie counts half.
    """
    stream = np.random.default_rng(0)
    chances = []
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(ours.values[:, None] - theirs.values) + 1) / 2
        rows, columns = (side.design.resampled(stream) for side in (ours, theirs))
        chances.append((rows @ wins * columns).sum(axis=1))
    return _percentiles(np.mean(chances, axis=0), [*first, *second])


def _percentiles(values: Array, strata: Sequence[Sample]) -> Estimate:
    """`values` has a statistic for each row of `Design.resampled`."""
    # Resampling one seed would pass it off as free of noise.
    if min(len(stratum.design.seeds) for stratum in strata) < 2:
        return Estimate(float(values[0]))
    ends = np.quantile(values[1:], [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2])
    return Estimate(float(values[0]), *ends.tolist())

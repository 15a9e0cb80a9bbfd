from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cl_orl.reporting import bootstrap, learning
from cl_orl.reporting.pooling import Design, Sample, Trial
from cl_orl.reporting.statistics import Mean, holm, mean

STREAMS = st.integers(0, 2**32).map(np.random.default_rng)
SIZES = st.integers(2, 9)


def arrays(*rows):
    return [np.array(row, dtype=float) for row in rows]


def sample(values, first_seed=0):
    trials = [Trial((0, 1), first_seed + seed) for seed in range(len(values))]
    return Sample(Design(trials), np.array(values, dtype=float))


def unpaired_difference(first, second):
    return Mean.of(first).less(Mean.of(second)).interval()


def interquartile_mean(strata):
    return bootstrap.interquartile_mean(list(map(sample, strata)))


def probability_of_improvement(*sides):
    return bootstrap.probability_of_improvement(*(list(map(sample, side)) for side in sides))


def forward_transfer(areas, reference, paired):
    transfer, _ = learning.forward_transfer(sample(areas), sample(reference, 0 if paired else 99))
    return transfer.interval()


def test_three_seeds_worked_by_hand():
    margin = 4.302653 * 10 / 3**0.5
    assert mean([60, 70, 80]) == pytest.approx((70, 70 - margin, 70 + margin))


def test_too_few_seeds_have_no_interval():
    one, two = arrays([5], [1, 3])
    for estimate, value in [
        (mean(one), 5),
        (unpaired_difference(one, two), 3),
        (interquartile_mean([one, two]), 3.5),
        (probability_of_improvement([one], [two]), 1),
        (mean([]), np.nan),
    ]:
        assert estimate == pytest.approx((value, np.nan, np.nan), nan_ok=True)


@given(STREAMS, SIZES, SIZES)
def test_t_intervals_match_scipy(stream, size, other):
    first, second = stream.normal(50, 9, size), stream.normal(40, 2, other)
    student = stats.ttest_1samp(first, 0).confidence_interval()
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert mean(first)[1:] == pytest.approx(student)
    assert unpaired_difference(first, second)[1:] == pytest.approx(welch)


@given(STREAMS, SIZES, SIZES)
def test_p_values_and_spreads_match_scipy(stream, size, other):
    first, second, third = (stream.normal(50, 9, count) for count in (size, size, other))
    paired, unpaired = sample(first).less(sample(second)), sample(first).less(sample(third, 99))
    assert paired.p_value == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert unpaired.p_value == pytest.approx(stats.ttest_ind(first, third, equal_var=False).pvalue)
    assert Mean.of(first).margin("se") == pytest.approx(stats.sem(first))
    assert Mean.of(first).margin("std") == pytest.approx(stats.tstd(first))


def test_holm_worked_by_hand():
    adjusted = holm([0.04, np.nan, 0.01, 0.03, 0.005, 0.9])
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.025, 0.9], nan_ok=True)
    assert holm([0.6, 0.7]).tolist() == [1, 1]
    assert holm([]).tolist() == []


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_the_closure_of_bonferroni_s_tests(p_values):
    places = range(len(p_values))
    sets = [each for size in places for each in combinations(places, size + 1)]
    tests = {each: min(1, len(each) * min(p_values[x] for x in each)) for each in sets}
    expected = [max(p for each, p in tests.items() if place in each) for place in places]
    assert holm(p_values) == pytest.approx(expected)


def test_a_difference_without_noise_is_exact():
    assert unpaired_difference(*arrays([3, 3], [1, 1, 1])) == (2, 2, 2)


@given(STREAMS, SIZES, st.integers(1, 5))
def test_iqm_matches_the_trimmed_mean(stream, seeds, sequences):
    scores = stream.exponential(30, (sequences, seeds))
    expected = stats.trim_mean(scores.ravel(), 0.25)
    assert interquartile_mean(list(scores)).value == pytest.approx(expected)


def test_more_seeds_give_a_sequence_no_more_weight():
    assert interquartile_mean(arrays([10] * 6, [90] * 2)) == pytest.approx((50, 50, 50))


@given(STREAMS, SIZES, SIZES)
def test_probability_matches_mann_whitney_with_ties(stream, size, other):
    first, second = stream.integers(5, size=(3, size)), stream.integers(5, size=(3, other))
    expected = stats.mannwhitneyu(first, second, axis=1, method="asymptotic").statistic.mean()
    found = probability_of_improvement(list(first), list(second))
    assert found.value == pytest.approx(expected / size / other)


def test_bootstrap_intervals_match_scipy_and_repeat():
    stream = np.random.default_rng(1)
    first = [stream.normal(centre, 10, 12) for centre in (30, 50, 70)]
    second = [stream.normal(centre, 10, 9) for centre in (25, 50, 60)]

    def iqm(*strata, axis):
        return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)

    def chance(*strata, axis):
        pairs = zip(strata[:3], strata[3:], strict=True)
        return np.mean([(a[..., None] > b[..., None, :]).mean((-1, -2)) for a, b in pairs], axis=0)

    for estimate, samples, statistic in [
        (lambda: interquartile_mean(first), first, iqm),
        (lambda: probability_of_improvement(first, second), first + second, chance),
    ]:
        expected = stats.bootstrap(samples, statistic, method="percentile", random_state=stream)
        low, high = expected.confidence_interval
        assert estimate()[1:] == pytest.approx((low, high), abs=0.05 * (high - low))
        assert estimate() == estimate()


def test_forward_transfer_averages_seeds_before_the_ratio():
    areas, reference = arrays([[0.5, 0.9], [0.7, 0.9]], [[0.2, 0.6], [0.8, 1.0]])
    expected = ((0.6 - 0.5) / 0.5 + (0.9 - 0.8) / 0.2) / 2
    for paired in (True, False):
        assert forward_transfer(areas, reference, paired).value == pytest.approx(expected)


def test_pairing_removes_the_noise_that_a_seed_shares_with_its_reference():
    [reference] = arrays([[0.2, 0.2], [0.5, 0.5], [0.8, 0.8]])
    assert forward_transfer(reference + 0.1, reference, True) == pytest.approx((0.2, 0.2, 0.2))
    assert forward_transfer(reference + 0.1, reference, False).low < 0


@pytest.mark.parametrize("reference", [[[0.5]], [[0.5, 1.0]], [[1.2, 0.1]]])
def test_forward_transfer_needs_two_tasks_and_room_to_improve(reference):
    assert np.isnan(forward_transfer(np.array(reference) / 2, np.array(reference), True).value)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([[60, 60], [1, 2], [60, 1], [20, 20]], [True, False, False, True]),
        ([[2, 1], [1, 0]], [False, False]),
        ([[60, 2, 60], [50, -3, 50]], [True, True]),  # Nobody can learn the second task.
        ([[1, 60], [0, 50]], [False, False]),  # There was nothing to forget.
    ],
)
def test_who_learned(gains, expected):
    forgettable = np.arange(len(gains[0]))[::-1] > 0
    assert learning.learned(np.array(gains), 100.0, forgettable).tolist() == expected

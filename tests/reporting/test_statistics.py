import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cl_orl.reporting.learning import forward_transfer, learned
from cl_orl.reporting.statistics import (
    interquartile_mean,
    mean,
    probability_of_improvement,
    unpaired_difference,
)

STREAMS = st.integers(0, 2**32).map(np.random.default_rng)
SIZES = st.integers(2, 9)


def arrays(*rows):
    return [np.array(row, dtype=float) for row in rows]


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
    assert learned(np.array(gains), 100.0).tolist() == expected

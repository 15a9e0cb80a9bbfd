import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cl_orl import Standings
from cl_orl.leaderboards.scores import Score


def scores(method, by_sequence, task_bytes=100.0, rehearsed=64, data="same"):
    return [
        Score("small_memory", method, name, seed, value, 0, task_bytes, rehearsed, "", 6, data)
        for name, values in by_sequence.items()
        for seed, value in enumerate(values)
    ]


def board(*methods, entry=None):
    return Standings("small_memory", [score for own in methods for score in own], entry)


@given(st.integers(0, 1000))
def test_a_difference_on_one_sequence_is_scipy_s_paired_test(seed):
    a, b = np.random.default_rng(seed).normal(50, 5, (2, 5))
    standings = board(scores("a", {"cw10": a}), scores("b", {"cw10": b}))
    difference, expected = standings.mean("a", less="b"), stats.ttest_rel(a, b)
    assert difference.interval()[1:] == pytest.approx(tuple(expected.confidence_interval()))
    assert standings.differ("a", "b") == (expected.pvalue < 0.05)


@given(st.integers(0, 1000))
def test_sequences_weigh_the_same_and_their_interval_is_welch_s(seed):
    stream = np.random.default_rng(seed)
    five, three = stream.normal(90, 1, 5), stream.normal(60, 4, 3)
    mean = board(scores("a", {"cw10": five, "mw50": three})).mean("a")
    of_sum = stats.ttest_ind(five, -three, equal_var=False).confidence_interval()
    assert mean.interval()[1:] == pytest.approx((of_sum.low / 2, of_sum.high / 2))


def test_methods_are_compared_on_the_runs_that_all_have():
    stored = scores("a", {"cw10": [10, 20, 90], "mix": [99]})
    standings = board(stored, scores("mine", {"cw10": [16, 16]}), entry="mine")
    assert standings.frame[["method", "mean"]].values.tolist() == [["mine", 16], ["a", 15]]
    assert "Seeds: 2 on cw10. The baselines lack these seeds on ant8" in standings.table.notes[0]
    assert str(standings).endswith("mine takes place 1 of 2. These seeds do not tell it from a.\n")


@pytest.mark.parametrize(
    ("costs", "place", "words"),
    [
        ({"task_bytes": 10_000}, 1, "takes place 1 of 2."),
        ({"task_bytes": 10_001}, None, "carries 10,001 bytes a task"),
        ({"rehearsed": 65}, None, "rehearses 65 rows"),
    ],
)
def test_only_a_strategy_within_the_budgets_has_a_place(costs, place, words):
    others = scores("joint", {"cw10": [99, 98]}) + scores("a", {"cw10": [10, 11]})
    standings = board(others, scores("mine", {"cw10": [50, 51]}, **costs), entry="mine")
    assert standings.methods == ["joint", "mine", "a"]
    assert standings.place == place
    assert words in str(standings)


def test_other_data_than_the_baselines_is_named():
    stored, mine = scores("a", {"cw10": [1, 2]}), {"cw10": [3, 4]}
    assert "other data" not in " ".join(board(stored, scores("b", mine)).table.notes)
    assert "other data" in " ".join(board(stored, scores("b", mine, data="new")).table.notes)

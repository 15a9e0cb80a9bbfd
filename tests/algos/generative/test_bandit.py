"""What the generative learners learn, on benchmarks/bandit.py's two modes."""

import pytest

from benchmarks.bandit import CLONING, GUIDED, samples, shares
from tests.helpers import case


def test_plain_cloning_averages_the_modes():
    actions = samples("bc", {}, steps=300)
    assert shares(actions) == [0, 0]
    assert actions.mean(0).abs().max() < 0.1


@pytest.mark.parametrize("name", CLONING)
def test_every_path_recovers_both_modes(name):
    assert min(shares(samples(*CLONING[name], steps=1500))) >= 0.35


GMPO = ["awr score", "softmax_static otcfm", "softmax_sample icfm"]
"""Each of its variants. The test above has each of its paths."""


@pytest.mark.parametrize(
    "name", [case(name, by_default="gmpo" not in name or name[5:] in GMPO) for name in GUIDED]
)
def test_every_guided_learner_prefers_the_better_mode(name):
    assert shares(samples(*GUIDED[name]))[0] >= 0.8

"""What the generative learners learn, on benchmarks/bandit.py's two modes."""

import pytest

from benchmarks.bandit import CLONING, GUIDED, samples, shares


def test_plain_cloning_averages_the_modes():
    actions = samples("bc", {}, steps=300)
    assert shares(actions) == [0, 0]
    assert actions.mean(0).abs().max() < 0.1


@pytest.mark.parametrize("name", CLONING)
def test_every_path_recovers_both_modes(name):
    assert min(shares(samples(*CLONING[name], steps=1500))) >= 0.35


# Each of GMPO's variants and paths. The benchmark runs all fifteen pairs of them.
GMPO = [
    "awr score",
    "awr bridge",
    "softmax_static otcfm",
    "softmax_static flow",
    "softmax_sample icfm",
]


@pytest.mark.parametrize("name", [n for n in GUIDED if "gmpo" not in n or n[5:] in GMPO])
def test_every_guided_learner_prefers_the_better_mode(name):
    assert shares(samples(*GUIDED[name]))[0] >= 0.8

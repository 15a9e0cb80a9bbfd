"""What the generative learners learn, on benchmarks/bandit.py's two modes."""

import pytest

from benchmarks.bandit import CLONING, GUIDED, samples, shares
from tests.helpers import case

pytestmark = pytest.mark.usefixtures("kernels")


def test_plain_cloning_averages_the_modes():
    actions = samples("bc", {}, steps=300)
    assert shares(actions) == [0, 0]
    assert actions.mean(0).abs().max() < 0.1


@pytest.mark.parametrize("name", CLONING)
def test_every_path_recovers_both_modes(name):
    assert min(shares(samples(*CLONING[name], steps=1500))) >= 0.35


GMPO = ["awr score", "softmax_static otcfm", "softmax_sample icfm"]
"""Each of its variants. The test above has each of its paths."""
BY_DEFAULT = [name for name in GUIDED if "gmpo" not in name or name[5:] in GMPO]
SLOW_TO_LEARN = ["fql", "qvpo"]


@pytest.mark.parametrize("name", [case(name, by_default=name in BY_DEFAULT) for name in GUIDED])
def test_every_guided_learner_prefers_the_better_mode(name):
    steps = 1000 if name in BY_DEFAULT and name not in SLOW_TO_LEARN else 3000
    assert shares(samples(*GUIDED[name], steps=steps))[0] >= 0.8

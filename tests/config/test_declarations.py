"""What a subclass inherits of its bases' declarations."""

from functools import partial

import pytest

import cl_orl
from cl_orl.algos.bc import BC
from cl_orl.algos.mopo import MOPO
from cl_orl.strategies.ewc import EWC
from cl_orl.strategies.gem import GEM
from cl_orl.strategies.joint import Joint
from cl_orl.strategies.si import SI
from tests.helpers import eager_if_short, short_episodes

pytestmark = [short_episodes, eager_if_short]


class Labels(cl_orl.Replay):
    def label(self, rows, learner):
        return rows.weighted(2.0)


class JointAndSI(Joint, SI):
    """Its first base is idle in the first task, and its second is not."""


def decay(update, group, rate):
    return rate * group.network.weights.square().sum()


class Decays(cl_orl.Replay):
    add_loss = partial(decay, rate=0.1)


class PromisesOverDecays(Decays):
    first_task = "plain"


def plan(tiny, **options):
    return cl_orl.sweep(tiny, steps=10, reference=False, dry_run=True, progress=False, **options)


@pytest.mark.parametrize(
    ("replay", "shares"),
    [(Labels, True), (JointAndSI, False), (Decays, False), (PromisesOverDecays, False)],
)
def test_only_a_class_that_is_idle_in_the_first_task_shares_it(tiny, replay, shares):
    assert plan(tiny, replay=["none", replay])["updates"].sum() == (30 if shares else 40)


@pytest.mark.parametrize(("base", "key"), [(EWC, "replay_batch"), (GEM, "replay_alpha")])
def test_a_subclass_may_use_a_setting_that_its_strategy_ignores(tiny, base, key):
    class Mine(base):
        pass

    def runs(replay):
        return plan(tiny, replay=replay, set={key: [1, 2]})["work"].str.startswith("tiny").sum()

    assert (runs(base), runs(Mine)) == (1, 2)


@pytest.mark.parametrize(
    ("base", "key", "runs"),
    [(BC, "replay_critic", 2), (BC, "replay_model", 1), (MOPO, "replay_model", 2)],
)
def test_a_learner_s_subclass_has_the_settings_that_it_could_use(tiny, base, key, runs):
    class Mine(base):
        pass

    work = plan(tiny, algo=Mine, set={key: [False, True]})["work"]
    assert work.str.startswith("tiny").sum() == runs


def test_a_misspelt_name_in_unused_is_refused(tiny):
    class Mine(cl_orl.Strategy):
        unused = ("memroy",)

    with pytest.raises(cl_orl.UsageError, match="'memroy' in `unused`"):
        plan(tiny, replay=Mine)

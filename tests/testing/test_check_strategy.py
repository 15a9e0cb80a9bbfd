import itertools
import re

import pytest
import torch

import cl_orl
from cl_orl import Replay, Strategy, UnsupportedError, UsageError
from cl_orl.testing import check_strategy
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from tests.helpers import ROOT

CALLS = itertools.count(1)


class UsesAGlobal(Strategy):
    def add_loss(self, update, group):
        return next(CALLS) * group.network.weights.square().sum()


class BreaksItsPromise(Strategy):
    capturable = True

    def add_loss(self, update, group):
        return update.step * group.network.weights.square().sum()


class StopsRehearsing(Replay):
    capturable = True

    def extend_batch(self, update):
        return None if update.step >= 20 else super().extend_batch(update)


class SwitchesLate(Replay):
    capturable = True

    def before_update(self, task, learner, step):
        self.rehearses = step < 50

    def extend_batch(self, update):
        return super().extend_batch(update) if self.rehearses else None


class RestartsOnResume(Strategy):
    def groups(self, learner):
        self.calls = 0
        return []

    def add_loss(self, update, group):
        self.calls += 1
        return self.calls * group.network.weights.square().sum()


class HoardsRows(Replay):
    def end_task(self, task, learner):
        self.memory.add(task.data)


class HoardsStates(Strategy):
    def end_task(self, task, learner):
        self.states = task.data.observations.clone()


class HoardsRewards(Strategy):
    def end_task(self, task, learner):
        self.rewards = task.data.rewards.sort().values


class NeedsACritic(Strategy):
    def check_learner(self, learner):
        if len(learner.groups()) < 2:
            raise UnsupportedError("It needs a critic.")


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (UsesAGlobal, "a second run"),
        (BreaksItsPromise, "`capturable` only if"),
        (StopsRehearsing, "reads `update.step`"),
        (SwitchesLate, "`SwitchesLate.rehearses` changes"),
        (RestartsOnResume, "a resumed run"),
        (HoardsRows, "--memory allows"),
        (HoardsStates, "--memory allows"),
        (HoardsRewards, "four times the data"),
        (NeedsACritic, "No learner was accepted"),
    ],
)
def test_it_finds_each_kind_of_fault(cls, message):
    with pytest.raises(AssertionError, match=message):
        check_strategy(cls, algos=["bc"])


def test_it_returns_the_refusals():
    assert check_strategy(NeedsACritic, algos=["bc", "iql"]) == {"bc": "It needs a critic."}


def test_an_unknown_setting_is_an_error():
    with pytest.raises(UsageError, match=r"replay\.margin"):
        check_strategy("gem", set={"replay.margn": 1})


@pytest.mark.parametrize(
    ("replay", "select"),
    [
        ("orl", "boldest.py:Boldest"),
        ("magnitude.py:Magnitude", None),
        ("agreement.py:Agreement", None),
        ("distance.py:Distance", None),
    ],
)
def test_the_guide_s_examples_are_the_files_and_work(replay, select):
    (name,) = re.findall(r"\w+\.py", f"{replay} {select}")
    assert (ROOT / "examples" / name).read_text() in (ROOT / "docs/writing.md").read_text()
    plain = learn(settings_for("iql", "orl" if select else "none", None, {})).weights
    replay, select = (
        x and x.replace(name, str(ROOT / "examples" / name)) for x in (replay, select)
    )
    assert check_strategy(replay, select=select, algos=["iql"]) == {}
    own = learn(settings_for("iql", replay, select, {})).weights
    assert not torch.equal(own["0.actor"], plain["0.actor"])


def test_a_strategy_that_changes_nothing_is_pointed_out(recwarn):
    class Idle(cl_orl.Strategy):
        def add_loss(self, update, group):
            return group.network.weights.sum() if group.role == "actor" else None

    check_strategy("l2", algos=["bc"])
    assert not [warning for warning in recwarn if "same weights" in str(warning.message)]
    with pytest.warns(UserWarning, match="same weights as under `none`"):
        check_strategy(Idle, algos=["bc"])


def test_labels_without_their_rows_are_refused():
    class Bare(cl_orl.KeepsRows):
        def label(self, rows, learner):
            return {"zero": 0 * rows.rewards}

    with pytest.raises(AssertionError, match="label must return the rows"):
        check_strategy(Bare, algos=["bc"])

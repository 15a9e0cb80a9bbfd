import pytest
import torch

from cl_orl import Replay, UsageError
from cl_orl.config.plugins import stacked
from cl_orl.strategies.agem import AGEM
from cl_orl.strategies.base.stack import Stack
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.l2 import L2
from cl_orl.training.updater import Updater
from tests.helpers import (
    ROOT,
    eager_if_short,
    learn,
    make_learner,
    make_task,
    numbers,
    short_episodes,
)

pytestmark = [short_episodes, eager_if_short]


def test_a_stack_s_gradient_is_the_learner_s_plus_each_part_s(monkeypatch):
    learner, parts = make_learner("bc"), [Replay(), L2()]
    parts[0].select, parts[1].normalise = lambda task, learner, budget: [0], False
    parts[0].freeze_heads = False
    learn(learner, Stack(parts), make_task(0))
    task, (group,) = make_task(1), learner.groups()
    Stack(parts).begin_task(task, learner)
    learner.actor.weights += 0.01
    penalty, seen = torch.zeros_like(learner.actor.weights), []
    parts[1].change_gradient(None, group, penalty)
    rehearsal = parts[0].alpha * group.gradient(parts[0].memory.rows)
    monkeypatch.setattr("cl_orl.core.optimiser.Optimiser.step", lambda self, g: seen.append(g))
    Updater(learner, Stack(parts), task).update(0, task.data)
    torch.testing.assert_close(seen[0], group.gradient(task.data) + rehearsal + penalty)
    assert min(penalty.norm(), rehearsal.norm()) > 1e-3


def test_parts_that_keep_rows_share_them_and_each_adds_its_labels():
    learner, parts = make_learner(), [AGEM(), CloneOutputs()]
    stack = Stack(parts)
    for index in (0, 1):
        learn(learner, stack, make_task(index))
    assert parts[0].memory is parts[1].memory
    assert parts[0].memory.sizes == [100, 100]
    assert set(parts[0].memory.rows.labels) == {"actor", "critic"}


def test_each_part_has_its_own_weight_and_settings(run):
    both = run(replay="orl+ewc", set={"replay.ewc.samples": 5})
    assert (both.config["replay"], both.config["memory"]) == ("orl+ewc", 1000)
    assert both.config["replay.orl.alpha"] == Replay.alpha
    idle = run(replay=[Replay, "ewc"], set={"replay.ewc.samples": 5, "replay.ewc.alpha": 0})
    assert numbers(idle)[:3] == numbers(run(replay="orl"))[:3] != numbers(both)[:3]


def test_a_file_s_strategy_stacks_too(run):
    result = run(replay=f"l2 + {ROOT}/examples/hardest.py:Hardest", select="max_reward")
    assert result.config["replay"] == "l2+hardest.py:Hardest"
    assert "replay" in result.provenance["plugins"]


def test_a_plus_in_a_path_splits_nothing(tmp_path):
    (file := tmp_path / "c++" / "mine.py").parent.mkdir()
    file.touch()
    assert stacked(f"{file}:Mine") == [f"{file}:Mine"]
    assert stacked(f"ewc+{file}:Mine") == ["ewc", f"{file}:Mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replay": "orl+orl"}, "two strategies of one name"),
        ({"replay": "orl+joint"}, "each add rows"),
        ({"replay": "oer+packnet"}, "each have their own policy"),
        ({"replay": "independent+ewc"}, "cannot be stacked"),
        ({"replay": "orl+ecw"}, "Did you mean 'ewc'"),
        ({"replay": "orl+ewc", "set": {"replay_alpha": 1}}, "replay.orl.alpha or replay.ewc.alpha"),
        ({"replay": "orl+ewc", "set": {"replay.ewc.alpha": -1}}, "replay.ewc.alpha cannot be"),
        ({"replay": "ewc", "set": {"replay.samples": 0}}, "replay.samples cannot be"),
        ({"replay": "oer", "set": {"select.exploration": "wild"}}, "retrain_actor"),
        ({"replay": "oer", "set": {"select.model_members": 3}}, "cannot have 5 elites"),
        ({"replay": "orl", "select": "max_reward", "set": {"select.keep": "min"}}, "Unknown set"),
    ],
)
def test_a_mistake_is_named(run, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run(**options, out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()

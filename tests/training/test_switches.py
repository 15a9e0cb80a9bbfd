"""`replay_critic`, `n_begin_steps`, reward scaling and a decaying learning rate."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from cl_orl import Replay, Strategy, UsageError
from cl_orl.core.optimiser import Optimiser
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.none import FineTune
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    eager_if_short,
    learn,
    make_learner,
    make_task,
    make_world,
    numbers,
    short_episodes,
    whole_episodes,
    with_extras,
)

pytestmark = [short_episodes, eager_if_short]

OFF = {"replay_critic": False}


@pytest.mark.parametrize(
    ("algo", "layout", "expected"),
    [
        ("iql", {}, {"critic", "value", "actor"}),
        ("iql", OFF, {"actor"}),
        ("cql", {}, {"critic", "actor"}),
        ("mopo", OFF | {"replay_model": True}, {"dynamics", "actor"}),
        ("d3rlpy:BEAR", {}, {"critic", "actor", "vae"}),
        ("d3rlpy:BEAR", OFF, {"actor", "vae"}),
    ],
)
def test_a_strategy_is_shown_only_the_retained_groups(algo, layout, expected):
    class Notes(Strategy):
        def add_loss(self, update, group):
            seen["add_loss"].add(group.name)

        def change_gradient(self, update, group, gradient):
            seen["change_gradient"].add(group.name)

        def change_weights(self, update, group, before):
            seen["change_weights"].add(group.name)

    seen = {hook: set() for hook in ("add_loss", "change_gradient", "change_weights")}
    learner = make_learner(algo, layout=layout)
    learn(learner, Notes(), with_extras(make_task(0, 8), learner))
    assert list(seen.values()) == [expected] * 3


@pytest.mark.parametrize("algo", ["cql", "d3rlpy:TD3"])
def test_critics_that_are_not_retained_start_afresh(algo):
    learner, task = make_learner(algo, layout=OFF), make_task(1)
    learn(learner, FineTune(), make_task(0, 3))
    actor = learner.networks["actor"].weights.clone()
    TaskTrainer(learner, FineTune(), task, make_world(task.data))
    matrix, bias = learner.networks["critic"].linear_layers()[1]
    assert float(matrix.var()) == pytest.approx(2 / 32, rel=0.15)
    assert not bias.any()
    assert torch.equal(learner.networks["actor"].weights, actor)
    modules = learner.to_d3rlpy(1).impl.modules
    torch.testing.assert_close(modules.targ_q_funcs.state_dict(), modules.q_funcs.state_dict())


def test_bc_then_keeps_no_labels_for_them():
    strategy = CloneOutputs()
    learn(make_learner("iql", layout=OFF), strategy, make_task(0, 1))
    assert list(strategy.memory.rows.labels) == ["actor"]


def test_rehearsing_the_learner_s_losses_keeps_the_critics(run, capsys):
    forced = run(replay="orl", set=OFF)
    assert "replay_critic stays on" in capsys.readouterr().err
    assert forced.config["replay_critic"] is True
    assert numbers(run(replay="bc", set=OFF)) != numbers(run(replay="bc"))


def test_a_switch_that_means_nothing_to_the_learner_is_not_recorded(run, capsys):
    assert run(set={"replay_model": True}).config["replay_model"] is None
    assert "td3_plus_bc does not use replay_model" in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["td3_plus_bc", "iql", "cql"])
def test_a_warm_up_moves_only_the_new_head(algo):
    learner, strategy = make_learner(algo), Replay()
    learn(learner, strategy, replace(make_task(0, 8), begin_steps=8))
    assert not torch.equal(learner.actor.weights[:50], learner.untrained().actor.weights[:50])

    def moved_in(task):
        before = learner.copy()
        learn(learner, strategy, task)
        for group, old in zip(learner.groups(), before.groups(), strict=True):
            changed = group.network.weights != old.network.weights
            heads = group.network.head_blocks(changed)
            trunk = int(changed.sum()) - sum(int(block.sum()) for block in heads)
            yield trunk > 0, *(block.any((0, 2, 3)).tolist() for block in heads)

    for trunk, *heads in moved_in(replace(make_task(1, 8), begin_steps=8)):
        assert (trunk, heads) == (False, [[False, True, False]] * len(heads))
    assert list(moved_in(replace(make_task(2, 9), begin_steps=8)))[-1][0]


def test_a_warm_up_counts_within_the_budget(run):
    warmed, plain = run(set={"n_begin_steps": 10}), run()
    assert (warmed.cost["updates"], warmed.returns[1]) == (40, plain.returns[1])
    assert warmed.returns[2] != plain.returns[2]
    with pytest.raises(UsageError, match="within a task's 20 updates"):
        run(set={"n_begin_steps": 21})


@whole_episodes
def test_rewards_are_scaled_for_the_learner_and_returns_are_not(run):
    seen = []

    class Notes(Strategy):
        def end_task(self, task, learner):
            seen.append(np.bincount(task.episodes, task.data.rewards))

    settings = ({}, {"reward_scale": 2, "reward_shift": -1}, {"reward_scale": "range"})
    results = [run(replay=Notes, tasks=[0], steps=1, set=it) for it in settings]
    plain, shifted, ranged = seen[1::2]  # The others are the trials'.
    np.testing.assert_allclose(shifted, 2 * plain - 200, rtol=1e-5)
    assert np.ptp(ranged) == pytest.approx(1000, rel=1e-3)
    assert results[0].returns[0] == results[1].returns[0]
    with pytest.raises(UsageError, match="reward_scale: it must be a positive number or `range`"):
        run(set={"reward_scale": "ranged"})


def test_switches_at_their_defaults_leave_a_run_s_identity_as_it_was(run):
    def identity(**settings):
        return json.loads((run(steps=1, set=settings).folder / "run.json").read_text())["identity"]

    assert identity(reward_shift=-1).keys() - identity().keys() == {"reward_shift"}
    assert "replay_critic" not in identity(replay_critic=True)


def test_a_decaying_rate_follows_pytorch_s_cosine_schedule():
    group = replace(make_learner("bc").groups()[0], cosine_decay=True)
    theirs = torch.nn.Parameter(group.network.weights.clone())
    adam = torch.optim.Adam([theirs], group.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 10)
    ours = Optimiser(group, one_task_only=True, steps=10)
    for _ in range(10):
        theirs.grad = torch.randn_like(theirs)
        ours.step(theirs.grad)
        adam.step()
        schedule.step()
    torch.testing.assert_close(group.network.weights, theirs.detach(), atol=1e-6, rtol=0)

from dataclasses import replace

import pytest
import torch

from cl_orl import Replay, Update
from cl_orl.strategies.base.memory import Memory
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.independent import Independent
from cl_orl.strategies.joint import Joint
from cl_orl.strategies.none import FineTune
from cl_orl.training.updater import Updater
from tests.helpers import learn, make_learner, make_rows, make_task


def two_tasks(strategy, learner, steps):
    first = make_task(0, steps, count=2, rows=2000, budget=300)
    earlier = Memory()
    earlier.add(first.data)
    learn(learner, strategy, first)
    learn(learner, strategy, make_task(1, steps, count=2, rows=2000, earlier=earlier))
    return learner


def errors(strategy):
    learner, result = two_tasks(strategy, make_learner("bc", tasks=2), steps=1000), []
    for task in (0, 1):
        unseen = make_rows(500, task, seed=1)
        actions = strategy.policy(task, learner).act(unseen.observations, task)
        result.append(float((actions - unseen.actions).square().mean()))
    return result


@pytest.mark.parametrize("strategy", [Replay, CloneOutputs, Independent, Joint])
def test_it_keeps_the_old_task_and_learns_the_new(strategy):
    forgotten, _ = errors(FineTune())
    strong = strategy()
    strong.alpha = 1.0  # These actions have no noise to overfit.
    old, new = errors(strong)
    assert old < forgotten / 3
    assert new < 0.2 * make_rows(500, 1).actions.var()


@pytest.mark.parametrize("algo", ["td3_plus_bc", "bc"])
@pytest.mark.parametrize("cls", [Replay, CloneOutputs, Joint])
def test_at_zero_strength_it_is_fine_tuning_and_otherwise_not(cls, algo):
    plain = two_tasks(FineTune(), make_learner(algo), 20).snapshot()
    idle = cls()
    idle.alpha = 0.0
    torch.testing.assert_close(two_tasks(idle, make_learner(algo), 20).snapshot(), plain)
    for name, weights in two_tasks(cls(), make_learner(algo), 20).snapshot().items():
        assert (weights - plain[name]).abs().max() > 1e-4


@pytest.mark.parametrize("group", [0, 1])
def test_orl_s_gradient_is_the_current_one_plus_the_mean_over_old_tasks(group):
    learner, strategy, seen = make_learner(target_smoothing_sigma=0.0), Replay(), {}
    strategy.alpha = 0.5
    kept = [make_rows(1, task) for task in (0, 1)]
    for rows in kept:
        strategy.memory.add(rows)
    current, chosen = make_rows(32, task=2), learner.groups()[group]
    expected = chosen.gradient(current) + 0.5 / 2 * sum(map(chosen.gradient, kept))

    def record(update, trained, gradient):
        seen[trained.name] = gradient.clone()
        gradient.zero_()

    strategy.change_gradient = record
    Updater(learner, strategy, make_task(2)).update(0, current)
    torch.testing.assert_close(seen[chosen.name], expected)


def test_bc_s_loss_is_the_distance_to_the_outputs_when_the_task_ended():
    learner, strategy = make_learner(), CloneOutputs()
    learn(learner, strategy, make_task(0))
    teacher = learner.copy()
    learn(learner, FineTune(), make_task(1))
    update = Update(make_task(1), learner, 0, make_rows(4, 1))
    rows, (critic, actor) = strategy.rehearsed(update), learner.groups()
    now, then = learner.to_d3rlpy(0).impl, teacher.to_d3rlpy(0).impl
    drift = now.predict_best_action(rows.observations) - then.predict_best_action(rows.observations)
    torch.testing.assert_close(strategy.add_loss(update, actor), drift.square().mean())
    q_drift = [
        a(rows.observations, rows.actions).q_value - b(rows.observations, rows.actions).q_value
        for a, b in zip(now.q_function, then.q_function, strict=True)
    ]
    torch.testing.assert_close(
        strategy.add_loss(update, critic), torch.cat(q_drift).square().mean()
    )


def test_independent_learns_a_task_as_if_no_other_came_before():
    strategy, alone = Independent(), make_learner()
    learner = two_tasks(strategy, make_learner(), 20)
    learn(alone, FineTune(), make_task(1, 20, rows=2000))
    torch.testing.assert_close(strategy.policy(1, learner).snapshot(), alone.snapshot())


def test_independent_neither_forgets_nor_transfers(run):
    result = run(replay="independent", tasks=[0, 1, 0])
    assert result.metrics["forgetting"] == result.metrics["zero_shot_transfer"] == 0
    assert result.returns[1][0] != result.returns[0][0]


def test_random_transition_keeps_distinct_rows_from_all_over_and_none_of_the_last_task():
    strategy, task = Replay(), make_task(0, count=2)
    task = replace(task, data=replace(task.data, rewards=torch.arange(500.0)))
    learn(make_learner(), strategy, task)
    learn(make_learner(), strategy, make_task(1, count=2))
    kept = strategy.memory.rows.rewards
    assert len(kept) == len(kept.unique()) == 100
    assert kept.histc(5, 0, 500).min() >= 8

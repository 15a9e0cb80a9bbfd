"""The hooks carry the hard kinds of method: each is written here in a few lines."""

from dataclasses import replace

import pytest
import torch

from cl_orl import Group, KeepsRows, Strategy
from tests.helpers import learn, make_learner, make_rows, make_task


def test_a_mask_on_the_update_holds_weights_still_despite_momentum():
    class FreezeHalfway(Strategy):
        def change_weights(self, update, group, before):
            if update.step == 10:
                self.held = before[:50].clone()
            if update.step >= 10:
                group.network.weights[:50] = before[:50]

    learner, strategy = make_learner("bc"), FreezeHalfway()
    learn(learner, strategy, make_task(0, 30))
    assert torch.equal(learner.actor.weights[:50], strategy.held)
    assert not torch.equal(learner.untrained().actor.weights[:50], strategy.held)


def test_gradients_times_steps_add_up_to_the_fall_in_the_loss():
    class PathIntegral(Strategy):
        total = 0.0

        def change_gradient(self, update, group, gradient):
            update.scratch["gradient"] = gradient.clone()

        def change_weights(self, update, group, before):
            self.total -= float(update.scratch["gradient"] @ (group.network.weights - before))

    learner, strategy, task = (
        make_learner("bc", learning_rate=1e-4),
        PathIntegral(),
        make_task(0, 200),
    )
    learner.config = replace(learner.config, batch_size=2000)
    start = learner.actor_loss(task.data).mean()
    learn(learner, strategy, task)
    fall = float(start - learner.actor_loss(task.data).mean())
    assert strategy.total == pytest.approx(fall, rel=0.05)


def test_a_gradient_on_memory_can_replace_the_current_one():
    class OnlyMemory(KeepsRows):
        def change_gradient(self, update, group, gradient):
            if self.memory:
                gradient.copy_(group.gradient(self.rehearsed(update)))

    learner, strategy = make_learner("bc"), OnlyMemory()
    learn(learner, strategy, make_task(0))
    before, heads = learner.actor_loss(strategy.memory.rows).mean(), learner.actor.head_block
    learn(learner, strategy, make_task(1, 200, count=2))
    assert learner.actor_loss(strategy.memory.rows).mean() < before / 2
    assert torch.equal(
        heads(learner.actor.weights)[:, 1], heads(learner.untrained().actor.weights)[:, 1]
    )


class SecondActor(Strategy):
    def begin_task(self, task, learner):
        if task.index == 0:
            self.student = learner.copy()

    def groups(self, learner):
        def act(rows):
            return self.student.act(rows.observations, rows.task)

        def loss(rows):
            return (act(rows) - learner.act(rows.observations, rows.task)).square().mean(1)

        return [Group("student", self.student.actor, loss, act, learning_rate=1e-3)]

    def policy(self, index, learner):
        return getattr(self, "student", learner)


def test_a_strategy_can_train_a_second_actor_and_act_with_it(run):
    learner, strategy, rows = make_learner("bc"), SecondActor(), make_rows(200, seed=1)
    learn(learner, strategy, make_task(0, 600))
    teacher, student = (it.act(rows.observations, 0) for it in (learner, strategy.student))
    assert (teacher - student).square().mean() < 0.05 * teacher.var()
    own, plain = run(replay=SecondActor), run()
    assert own.returns[-1] != plain.returns[-1]
    assert own.cost["parameters"] > plain.cost["parameters"]

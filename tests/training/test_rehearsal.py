"""Rule 3: a network rehearses `replay_batch` rows an update, whichever hooks draw them."""

from dataclasses import replace

import pytest
import torch

from cl_orl import Group, KeepsRows, Replay, Strategy, UsageError
from cl_orl.core.optimiser import descend
from cl_orl.strategies.base.memory import Memory
from cl_orl.testing.small import settings_for
from tests.helpers import REPLAYS, learn, make_learner, make_task, three_tasks

ALLOWED = 16


def imitating(draw, base=KeepsRows, **attributes):
    """A strategy whose loss is on the states that `draw` gives, a tensor or several."""

    def add_loss(self, update, group):
        if not self.memory:
            return None
        states = draw(self, update)
        states = torch.cat(states) if isinstance(states, list) else states
        return update.learner.act(states, 0).square().mean()

    return type("Imitates", (base,), {"add_loss": add_loss, "capturable": True, **attributes})


def places(count):
    return torch.randint(100, (count,))


DRAWS = {
    "sample": lambda self, n: self.memory.sample(n).observations,
    "two draws": lambda self, n: [self.memory.sample(k).observations for k in (8, n - 8)],
    "one task": lambda self, n: self.memory.sample_task(0, n).observations,
    "rows": lambda self, n: self.memory.rows[places(n)].observations,
    "column": lambda self, n: self.memory.rows.observations[places(n)],
    "list of indices": lambda self, n: self.memory.rows.observations[list(range(n))],
    "slice": lambda self, n: self.memory.rows.observations[:n],
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_any_way_to_draw_counts(draw):
    three_tasks(make_learner(), imitating(lambda self, _: draw(self, ALLOWED))(), steps=4)
    with pytest.raises(UsageError, match="rehearses 32 rows, but a fair run allows 16"):
        three_tasks(make_learner(), imitating(lambda self, _: draw(self, 2 * ALLOWED))(), steps=4)


class InItsGradient(KeepsRows):
    def change_gradient(self, update, group, gradient):
        if self.memory:
            gradient += group.gradient(self.memory.rows)


class InItsOwnGroup(KeepsRows):
    def groups(self, learner):
        def loss(rows):
            return learner.actor_loss(self.memory.sample(2 * ALLOWED)).mean().expand(len(rows))

        return [Group("again", learner.actor, loss, loss, 1e-3)] if self.memory else []


class BetweenUpdates(KeepsRows):
    def before_update(self, task, learner, step):
        if self.memory and step == 7:
            descend(learner.groups(), lambda: self.memory.sample(ALLOWED), steps=2)


class FromPlainTensors(Strategy):
    states = None

    def end_task(self, task, learner):
        self.states = task.data.observations[:100].clone()

    def add_loss(self, update, group):
        if self.states is None:
            return None
        return update.learner.act(self.states[places(2 * ALLOWED)], 0).mean()


@pytest.mark.parametrize(
    "strategy",
    [
        InItsGradient,
        InItsOwnGroup,
        BetweenUpdates,
        FromPlainTensors,
        imitating(lambda self, update: self.memory.sample(ALLOWED).observations, Replay),
        imitating(
            lambda self, update: self.memory.sample(ALLOWED + (update.step == 17)).observations,
            capturable=False,
        ),
    ],
    ids=["gradient", "own group", "between updates", "plain tensors", "batch and loss", "late"],
)
def test_any_hook_counts(strategy):
    with pytest.raises(UsageError, match="but a fair run allows 16"):
        three_tasks(make_learner("bc"), strategy(), steps=20)


def test_the_same_rows_count_once_however_often_they_are_used():
    def draw(self, update):
        rows = self.rehearsed(update)
        return [rows.observations, rows.next_observations, rows[:4].observations]

    trainer = three_tasks(make_learner(), imitating(draw, Replay)(), steps=8)
    assert trainer.updater.hooks.most_rehearsed == ALLOWED


def test_the_current_task_s_rows_and_statistics_are_not_rehearsal():
    class Projects(Replay):
        def begin_task(self, task, learner):
            self.data, self.projection = task.data, torch.randn(40, 5)

        def add_loss(self, update, group):
            rows = self.data.sample(100)
            states = rows.observations @ self.projection.T @ self.projection
            return group.output(replace(rows, observations=states)).mean()

    trainer = three_tasks(make_learner("bc"), Projects(), steps=2)
    assert trainer.updater.hooks.most_rehearsed == ALLOWED


def test_reading_memory_between_updates_is_free_if_it_trains_nothing():
    class Ranks(Replay):
        def before_update(self, task, learner, step):
            if self.memory:
                self.errors = learner.actor_loss(self.memory.rows)

    trainer = three_tasks(make_learner("bc"), Ranks(), steps=2)
    assert trainer.updater.hooks.most_rehearsed == ALLOWED


def test_a_strategy_that_declares_it_may_draw_more_and_is_still_captured():
    greedy = imitating(lambda self, _: self.memory.sample(40).observations, rehearses_more=True)
    trainer = three_tasks(make_learner(), greedy())
    assert trainer.updater.hooks.most_rehearsed == 40
    assert trainer.repeater.replays


@pytest.mark.parametrize("replay", [*REPLAYS, "orl+bc", "orl+gem", "orl+generative"])
def test_each_built_in_rehearses_what_the_docs_say(replay):
    settings = settings_for("bc", replay, "random_transition", {})
    learner, earlier = make_learner("bc"), Memory()
    strategy = settings.strategy.make(settings.config, learner)
    for index in range(3):
        task = make_task(index, 2, rows=60, budget=20, earlier=earlier)
        trainer = learn(learner, strategy, task)
        earlier.add(task.data)
    usual = 0 if settings.config["replay_batch"] is None else ALLOWED
    others = {"lwf": 0, "mixture": 0, "joint": 32, "gem": 32, "orl+gem": 48, "orl+generative": 32}
    assert trainer.updater.hooks.most_rehearsed == others.get(replay, usual)


def test_a_run_refuses_twice_replay_batch(run):
    greedy = imitating(lambda self, update: self.memory.sample(128).observations)
    with pytest.raises(UsageError, match="128 rows, but a fair run allows 64"):
        run(replay=greedy)

"""A class that says `capturable` and is not gives the numbers of eager steps, or none."""

import itertools
import os
import random
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch

from cl_orl import Replay, Sampler, Strategy, UsageError
from cl_orl.core.policy import LearnerPolicy
from cl_orl.envs.families import FamilyTask
from cl_orl.evaluation import evaluator as evaluation
from cl_orl.nets.layout import Layout
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import learn, make_learner, make_task, make_world, short_episodes

pytestmark = short_episodes

STEPS, LATE = 60, 20
CALLS = 0
SCHEDULE = ModuleType("schedule")


def count_call():
    global CALLS
    CALLS += 1
    return CALLS


class Pushes(Strategy):
    """Adds `push()` to the gradient. Most subclasses only change it late in the task."""

    capturable = True

    def begin_task(self, task, learner):
        global CALLS
        CALLS, SCHEDULE.push, type(self).shared = 0, 0.0, 0
        self.calls, self.amount = 0, torch.zeros(())
        self.nested = {"a": [SimpleNamespace(on=False)]}

    def change_gradient(self, update, group, gradient):
        gradient += self.push(update)


def pushes(push, before_update=None, begin=lambda self: None):
    def begin_task(self, task, learner):
        Pushes.begin_task(self, task, learner)
        begin(self)

    hooks = {"push": push, "begin_task": begin_task, "capturable": True}
    if before_update:
        hooks["before_update"] = lambda self, task, learner, step: before_update(self, step >= LATE)
    return type("Plugin", (Pushes,), hooks)


def counts_on_self(self, update):
    self.calls += 1
    return self.calls > LATE


def counts_on_the_class(self, update):
    type(self).shared += 1
    return self.shared > LATE


def counts_in_a_closure(self):
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    self.count = count


def rebinds_late(self, late):
    if late and not self.amount:
        self.amount = torch.ones(())


def sets_a_global(self, late):
    global CALLS
    CALLS = int(late)


FAULTS = {
    "the step": (pushes(lambda self, update: update.step >= LATE), "update.step"),
    "a counter": (pushes(counts_on_self), "Plugin.calls"),
    "a class's counter": (pushes(counts_on_the_class), "Plugin.shared"),
    "a global counter": (pushes(lambda self, update: count_call() > LATE), "CALLS"),
    "a closure": (pushes(lambda self, _: self.count() > LATE, None, counts_in_a_closure), "calls"),
    "an iterator": (
        pushes(
            lambda self, update: next(self.numbers) > LATE,
            begin=lambda self: vars(self).update(numbers=itertools.count()),
        ),
        "iterator",
    ),
    "a tensor's list": (pushes(lambda self, _: self.amount.add_(1).tolist() > LATE), "tolist"),
    "a nested flag": (
        pushes(
            lambda self, update: self.nested["a"][0].on,
            lambda self, late: setattr(self.nested["a"][0], "on", late),
        ),
        "Plugin.nested['a'][0].on",
    ),
    "a rebound tensor": (pushes(lambda self, update: self.amount, rebinds_late), "Plugin.amount"),
    "a tensor's new data": (
        pushes(
            lambda self, update: self.amount,
            lambda self, late: late and setattr(self.amount, "data", torch.ones(())),
        ),
        "Plugin.amount",
    ),
    "a large array": (
        pushes(
            lambda self, update: float(self.array[0]),
            lambda self, late: self.array.fill(late),
            lambda self: vars(self).update(array=np.zeros(200_000)),
        ),
        "too large",
    ),
    "a global flag": (pushes(lambda self, update: CALLS, sets_a_global), "CALLS"),
    "a module's flag": (
        pushes(lambda self, _: SCHEDULE.push, lambda self, late: setattr(SCHEDULE, "push", late)),
        "schedule.push",
    ),
    "an array": (
        pushes(
            lambda self, update: float(self.array[0]),
            lambda self, late: self.array.fill(late),
            lambda self: vars(self).update(array=np.zeros(1)),
        ),
        "Plugin.array",
    ),
    "NumPy": (pushes(lambda self, update: np.random.rand() < 0.1), "NumPy"),
    "Python": (pushes(lambda self, update: random.random() < 0.1), "Python's"),
    "its own generator": (
        pushes(
            lambda self, update: self.stream.random() < 0.1,
            begin=lambda self: vars(self).update(stream=np.random.default_rng(0)),
        ),
        "Plugin.stream",
    ),
}


def unpromised(cls):
    return type(cls.__name__, (cls,), {"capturable": False})


def weights_after(strategy, cls=None, algo="bc"):
    learner = make_learner(algo)
    learner = (cls or type(learner))(learner.config, learner.layout)
    learn(learner, strategy, make_task(0, STEPS))
    return learner.snapshot()


assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_strategy_that_varies_runs_eagerly_and_is_told_why(fault, caplog):
    cls, cause = FAULTS[fault]
    assert_equal(weights_after(cls()), weights_after(unpromised(cls)()))
    (notice,) = caplog.messages
    assert cause in notice


def test_a_schedule_in_a_tensor_is_captured_and_followed(caplog):
    cls = pushes(lambda self, update: self.amount, lambda self, late: self.amount.fill_(late))
    assert learn(make_learner("bc"), cls(), make_task(0, STEPS)).repeater.replays
    assert_equal(weights_after(cls()), weights_after(unpromised(cls)()))
    assert not caplog.messages


@pytest.mark.parametrize("algo", ["td3_plus_bc", "combo", "gmpo"])
def test_a_kept_promise_stays_captured_through_phases_and_evaluations(algo, caplog):
    small = make_learner(algo, **{"combo": {"rollout_interval": 5}}.get(algo, {}))
    learner = type("Mine", (type(small),), {})(small.config, small.layout)
    task = make_task(0, STEPS)
    trainer = TaskTrainer(learner, type("Mine", (Replay,), {})(), task, make_world(task.data))
    trainer.train_block(
        0, pauses={41: lambda: learner.act(task.data.observations, 2, trainer._rows)}
    )
    trainer.end()
    assert trainer.repeater.replays
    assert not caplog.messages


def test_a_run_that_stops_rehearsing_has_the_policies_of_an_eager_one(run):
    class Stops(Replay):
        capturable = True

        def extend_batch(self, update):
            return None if update.step >= LATE else super().extend_batch(update)

    promised, eager = (run(replay=cls, steps=STEPS) for cls in (Stops, unpromised(Stops)))
    assert promised.policies == eager.policies


def test_a_learner_that_counts_runs_eagerly(caplog):
    class Anneals(type(make_learner("bc"))):
        capturable, calls = True, 0

        def action_error(self, actions, batch):
            self.calls += 1
            return super().action_error(actions, batch) * (1 + (self.calls > LATE))

    assert_equal(*(weights_after(Strategy(), cls) for cls in (Anneals, unpromised(Anneals))))
    assert "Anneals.calls" in caplog.text


def test_a_feed_is_not_captured_unless_it_promises():
    class Grows(Sampler):
        def sample(self, step, stream):
            return self.data.sample(8 if step < LATE else 16, stream)

    class Fed(type(make_learner("bc"))):
        capturable = True

        def sampler(self, data, steps, world):
            return Grows(data, 8)

    assert_equal(*(weights_after(Strategy(), cls) for cls in (Fed, unpromised(Fed))))


def returns_of(cls, monkeypatch, captures):
    """Only a GPU captures actions by itself."""
    env, small = FamilyTask.parse("cheetah_dir:0").env, make_learner("bc")
    learner = cls(small.config, Layout(env.observation_size, env.action_size, 1))
    monkeypatch.setattr(evaluation, "_captures", lambda learner: captures)
    evaluator = evaluation.Evaluator([env], learner.layout, [None], 0, threads=1)
    return evaluator.means([LearnerPolicy(learner, 0)], 1)


def test_actions_that_count_are_not_captured(monkeypatch, caplog):
    class Tires(type(make_learner("bc"))):
        calls = 0

        def act(self, observations, task, stream=None):
            self.calls += 1
            return super().act(observations, task) * (self.calls < LATE)

    assert returns_of(Tires, monkeypatch, True) == returns_of(Tires, monkeypatch, False)
    assert "Actions cannot be recorded" in caplog.text


@pytest.mark.parametrize("late", [LATE, STEPS - 1])
@pytest.mark.parametrize("checkpoint_seconds", [1e-9, 1e9])
def test_replays_that_prove_wrong_reach_no_checkpoint_and_no_result(
    run, tmp_path, monkeypatch, late, checkpoint_seconds
):
    class ReadsTheEnvironment(Strategy):
        capturable = True

        def before_update(self, task, learner, step):
            os.environ["PUSH"] = str(int(step >= late))

        def change_gradient(self, update, group, gradient):
            gradient += int(os.environ["PUSH"])

    monkeypatch.setenv("PUSH", "0")
    options = {"steps": STEPS, "set": {"checkpoint_seconds": checkpoint_seconds}}
    for _ in range(2):  # The second would resume from a wrong checkpoint, and finish.
        with pytest.raises(UsageError, match="no longer matches"):
            run(replay=ReadsTheEnvironment, out=tmp_path / "run", **options)
    assert not (tmp_path / "run/result.json").exists()

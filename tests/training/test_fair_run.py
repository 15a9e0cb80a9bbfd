"""One or more tests for each rule in docs/metrics.md."""

import gc
import random
import weakref
from dataclasses import replace
from types import FunctionType, ModuleType

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import PendulumEnv

from cl_orl import Batch, Replay, Strategy, UsageError
from cl_orl.data import generation
from cl_orl.envs.base import Environment
from cl_orl.envs.cheetah import CheetahDir
from cl_orl.envs.families import FamilyTask
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.nets.layout import Layout
from cl_orl.training.inputs import fit_scaler, to_batch
from cl_orl.training.updater import Updater
from tests.helpers import (
    SMALL_FLAGS,
    eager_if_short,
    numbers,
    short_episodes,
    whole_episodes,
    write_sequence,
)

pytestmark = [short_episodes, eager_if_short]

BUILT_IN = ["none", "orl", "bc", "independent", "joint"]
ROW_BYTES = 4 * (20 + 6 + 1 + 20 + 1 + 1)  # The last is the weight of its episode.


def dataset(number, quality="medium"):
    return generation.cached(FamilyTask("cheetah_dir", number), quality, 600)


def reachable(*roots):
    """Every object that these lead to, through closures too, but not through globals."""
    found, queue = {}, list(roots)
    while queue:
        item = queue.pop()
        if id(item) in found or isinstance(item, type | ModuleType):
            continue
        found[id(item)] = item
        if isinstance(item, FunctionType):
            queue += [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
        else:
            queue += [item()] if isinstance(item, weakref.ref) else gc.get_referents(item)
    return found.values()


def test_the_walk_finds_what_a_closure_or_a_method_holds():
    hidden = [random.Random() for _ in range(3)]
    first, second, third = hidden
    things = reachable({"fit": lambda: first}, second.random, weakref.ref(third))
    assert all(any(thing is secret for thing in things) for secret in hidden)


def test_1_a_strategy_can_reach_only_the_current_task_and_its_memory(run):
    visible = {}

    class Snoops(Replay):
        def change_gradient(self, update, group, gradient):
            things = reachable(self, update, group)
            kinds = {type(thing).__name__ for thing in things}
            assert not kinds & {
                "Transitions",
                "SequenceTask",
                "Training",
                "SequenceTrainer",
                "Evaluator",
            }
            assert not any(isinstance(thing, Environment) for thing in things)
            sizes = {}
            for rows in (thing for thing in things if isinstance(thing, Batch)):
                for task, count in enumerate(rows.task_indices.bincount().tolist()):
                    sizes[task] = max(count, sizes.get(task, 0))
            visible[update.task.index] = {task: size for task, size in sizes.items() if size}

    run(replay=Snoops, tasks=[0, 1, 0], memory=70, steps=2)
    assert visible == {0: {0: 600}, 1: {0: 70, 1: 600}, 2: {0: 70, 1: 70, 2: 600}}


def test_1_keeping_a_whole_task_is_refused(run):
    class Hoards(Strategy):
        def begin_task(self, task, learner):
            self.task = task

    with pytest.raises(
        UsageError, match="holds 600 transitions after task 0, but --memory allows 50"
    ):
        run(replay=Hoards, memory=50)


def test_1_everything_kept_is_counted(run):
    class KeepsThings(Strategy):
        def end_task(self, task, learner):
            self.learner = learner  # not its own
            self.anchors = {"actor": [torch.zeros(1000)]}
            self.same = self.anchors["actor"][0][:10]
            self.means = np.zeros(50)
            self.teacher = torch.nn.Linear(9, 10)
            self.listed = [0.5] * 30

    kept = {name: run(replay=name, memory=100).cost for name in BUILT_IN}
    assert kept["none"]["memory_bytes"] == 0
    assert kept["orl"]["memory_bytes"] == pytest.approx(100 * ROW_BYTES, abs=32)
    assert kept["bc"]["memory_bytes"] == pytest.approx(100 * (ROW_BYTES + 4 * (6 + 2)), abs=32)
    assert kept["independent"]["memory_bytes"] == 4 * kept["independent"]["parameters"]
    assert kept["joint"]["memory_bytes"] == 600 * ROW_BYTES
    assert run(replay=KeepsThings).cost["memory_bytes"] == 4000 + 400 + 400 + 240


def test_2_what_comes_later_changes_nothing_before_it(run, tmp_path):
    same, other = (run(tasks=[0, later], replay="orl") for later in (0, 1))
    assert same.policies[1] == other.policies[1]
    assert same.policies[2] != other.policies[2]


def test_2_every_task_is_scaled_by_its_own_data_and_constant_columns_by_one(run):
    seen = {}

    class Watches(Strategy):
        def begin_task(self, task, learner):
            seen[task.index] = task.data.observations.numpy()

    run(replay=Watches)
    for task in (0, 1):
        own = dataset(task).observations.astype(float)
        assert own.std(0)[18] == 0
        expected = (own - own.mean(0)) / np.where(own.std(0) == 0, 1, own.std(0))
        np.testing.assert_allclose(seen[task], expected, atol=1e-4)
    assert fit_scaler(np.full((1000, 1), 0.1, np.float32)).std.tolist() == [1]


def test_3_every_strategy_gets_the_same_updates_on_the_same_rows(run, monkeypatch):
    monkeypatch.setattr("cl_orl.training.task_trainer.is_capturable", lambda plugin: False)
    train, log = Updater._train, []

    def spy(self, update, group, *more):
        log.append((group.name, update.batch.rewards[:32].tolist(), len(update.batch) - 32))
        return train(self, update, group, *more)

    monkeypatch.setattr(Updater, "_train", spy)
    current, extra = {}, {}
    for name in BUILT_IN:
        log.clear()
        run(replay=name, tasks=[0, 1, 0, 1], steps=4)
        current[name] = [entry[:2] for entry in log]
        extra[name] = [entry[2] for entry in log][::8]
    assert [name for name, _ in current["none"]] == ["critic", "actor"] * 16
    assert all(rows == current["none"] for rows in current.values())
    assert extra["orl"] == [0, 64, 64, 64]
    assert extra["joint"] == [0, 32, 32, 32]


def test_3_rehearsing_more_than_replay_batch_is_refused(run):
    class Greedy(Replay):
        def extend_batch(self, update):
            return self.memory.sample(65) if self.memory else None

    with pytest.raises(UsageError, match="65 rows, but a fair run allows 64"):
        run(replay=Greedy)
    assert run(replay=Greedy, set={"replay_batch": 65}).config["replay_batch"] == 65


def test_4_more_evaluation_never_changes_the_weights(run):
    class DrawsWhileEvaluated(Replay):
        def policy(self, index, learner):
            torch.rand(3), np.random.rand(), random.random()
            return learner

    little, much = (
        run(replay=DrawsWhileEvaluated, set={"eval_points": n, "eval_episodes": n}) for n in (1, 3)
    )
    assert (len(little.curves), len(much.curves)) == (3, 7)
    assert little.policies == much.policies


def test_4_every_strategy_and_evaluation_meets_the_same_starts(run, monkeypatch):
    dataset(0), dataset(1)
    reset, starts = CheetahDir.reset, []

    def spy(self, streams):
        starts.append(reset(self, streams))
        return starts[-1]

    monkeypatch.setattr(CheetahDir, "reset", spy)
    run(replay="none"), run(replay="bc", steps=30)
    assert len(starts) == 12
    assert all(np.array_equal(start, starts[0]) for start in starts)
    run(seed=1)
    assert not np.array_equal(starts[-1], starts[0])


def test_4_the_last_policy_is_reported_and_not_the_best(run, monkeypatch):
    returns = iter([0, 900, 100, 800, 50])
    monkeypatch.setattr(Evaluator, "means", lambda self, *asked: [{"return": next(returns)}] * 2)
    assert run(set={"eval_points": 2}).returns == [[0, 0], [100, 100], [50, 50]]


@pytest.mark.parametrize("threads", [1, 2])
def test_5_the_same_settings_give_the_same_numbers(run, threads):
    first = run(replay="orl", threads=threads)
    torch.rand(5)
    state = torch.get_rng_state()
    assert numbers(run(replay="orl", threads=threads)) == numbers(first)
    assert torch.equal(torch.get_rng_state(), state)
    assert run(replay="orl", threads=threads, seed=1).returns != first.returns


@whole_episodes
def test_6_a_time_limit_is_not_a_terminal_and_no_row_crosses_a_reset():
    data = dataset(0)
    assert data.timeouts.nonzero()[0].tolist() == [199, 399, 599]
    assert not to_batch(data, 0, None, Layout(20, 6, 1)).terminals.any()
    continues = (data.next_observations[:-1] == data.observations[1:]).all(1)
    assert (~continues).nonzero()[0].tolist() == [199, 399]
    travelled = data.next_observations[:, 17] - data.observations[:, 17]
    assert np.abs(travelled).max() < 0.5


def test_7_generated_data_is_called_generated_and_does_not_follow_the_seed(cli, run, tiny):
    shown = cli("run", "--dataset", tiny, "--steps", 2, *SMALL_FLAGS)
    assert "(generated data)" in shown.out
    first, second = (run(seed=seed).provenance["datasets"] for seed in (0, 1))
    assert [entry["origin"] for entry in first] == ["generated"] * 2
    assert first == second


def test_7_other_data_under_the_same_name_is_another_run(run, tiny):
    finished = run()
    write_sequence(tiny, 0, 1, quality="random")
    with pytest.raises(UsageError, match="the data is not the same"):
        run(out=finished.folder)


class PlaysEverything:
    def __init__(self, evaluator):
        self.evaluator = evaluator

    def means(self, policies, scalers, episodes):
        return replace(self.evaluator, scalers=scalers).means(policies, episodes)


def test_a_policy_that_has_not_changed_is_not_played_again(run, monkeypatch):
    played, measures = [], Evaluator.measures

    def noted(self, policies, episodes):
        played.append(list(policies))
        return measures(self, policies, episodes)

    monkeypatch.setattr(Evaluator, "measures", noted)
    saving = run(replay="independent")
    assert played == [[0, 1], [0], [1]]
    monkeypatch.setattr("cl_orl.runs.prepared.Scorer", PlaysEverything)
    assert numbers(saving) == numbers(run(replay="independent"))


class Gusty(PendulumEnv):
    def step(self, action):
        return super().step(action + np.random.normal())


def test_simulators_that_share_the_global_generators_are_all_played_again(run, monkeypatch):
    gymnasium.register("Gusty-v0", Gusty, max_episode_steps=9)
    tasks = [{"env": "Gusty-v0", "generate": "random", "transitions": 90}] * 2
    saving = run({"tasks": tasks}, replay="independent")
    monkeypatch.setattr("cl_orl.runs.prepared.Scorer", PlaysEverything)
    assert numbers(saving) == numbers(run({"tasks": tasks}, replay="independent"))

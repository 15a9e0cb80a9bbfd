"""An update is shaped for capture, and capturing it changes no number."""

import gc
import logging
import weakref

import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, AdamWFactory

from cl_orl import Replay, Strategy
from cl_orl.config.plugins import find_plugin
from cl_orl.config.registry import STRATEGIES as STRATEGY_NAMES
from cl_orl.core.policy import LearnerPolicy
from cl_orl.envs.families import FamilyTask
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.nets.layout import Layout
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.independent import Independent
from cl_orl.strategies.joint import Joint
from cl_orl.strategies.none import FineTune
from cl_orl.training import task_trainer
from cl_orl.training.capture.kernels import Kernels
from cl_orl.training.capture.repeater import capturing
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    LEARNERS,
    covering,
    learn,
    make_learner,
    make_task,
    make_world,
    three_tasks,
)

STRATEGIES = [FineTune, Replay, CloneOutputs, Independent, Joint]
SLOW_TO_REPEAT = ["combo", "mopo", "diffusion_ql", "diffusion_dice", "qvpo", "gmpo"]
"""They have long periods, or phases that each need their replays."""


@pytest.mark.parametrize("name", STRATEGY_NAMES.built_in)
def test_every_built_in_strategy_s_updates_are_recorded_and_read_nothing_back(name, caplog):
    """The recorder refuses any operation that moves a value to or from the host."""
    learner, strategy = make_learner(), find_plugin(STRATEGY_NAMES, name).cls()
    vars(strategy).update(samples=2, most_rows=20)
    replays = three_tasks(learner, strategy, steps=6).repeater.replays
    assert replays
    assert not caplog.text


@pytest.mark.parametrize(
    ("options", "cls"),
    [
        *(({"algo": algo}, cls) for cls in STRATEGIES for algo in ("td3_plus_bc", "bc")),
        *covering([{"algo": algo} for algo in LEARNERS[2:]], [Replay, CloneOutputs]),
        ({"algo": "combo", "layout": {"replay_model": True}}, Replay),
        ({"algo": "gmpo", "variant": "softmax_static", "path": "icfm"}, Replay),
        ({"algo": "qvpo", "actions": "behaviour", "entropy_weight": 0.02}, Replay),
        ({"heads": "one_hot"}, Replay),
        ({"heads": "single", "critic_optim_factory": AdamFactory(clip_grad_norm=0.1)}, Replay),
        ({"encoder": VectorEncoderFactory([8, 8], "gelu", use_layer_norm=True)}, CloneOutputs),
    ],
)
def test_recorded_updates_equal_eager_ones_bit_for_bit(cls, options, monkeypatch):
    recorded, eager = make_learner(**options), make_learner(**options)
    steps = 30 if options.get("algo") in SLOW_TO_REPEAT else 12
    assert three_tasks(recorded, cls(), steps).repeater.replays
    monkeypatch.setattr(task_trainer, "is_capturable", lambda plugin: False)
    three_tasks(eager, cls(), steps)
    for name, network in recorded.networks.items():
        assert torch.equal(network.weights, eager.networks[name].weights)


@pytest.mark.parametrize("algo", ["mopo", "combo"])
def test_recorded_rollouts_equal_eager_ones_bit_for_bit(algo, monkeypatch):
    def trainer():
        task, learner = make_task(0, 30), make_learner(algo, rollout_interval=5)
        return learn(learner, FineTune(), task, make_world(task.data, lambda x: x[:, 0] > 1))

    recorded = trainer()
    assert recorded.rollouts.replays
    monkeypatch.setattr(task_trainer, "is_capturable", lambda plugin: False)
    torch.testing.assert_close(recorded.sampler.state, trainer().sampler.state, rtol=0, atol=0)


@pytest.mark.parametrize("algo", LEARNERS)
def test_recorded_actions_give_the_returns_of_eager_ones(algo, monkeypatch, caplog):
    """A hopper's episodes end one by one."""
    env = FamilyTask.parse("hopper:0").env
    small = make_learner(algo)
    learner = type(small)(small.config, Layout(env.observation_size, env.action_size, 1))
    evaluator = Evaluator([env], learner.layout, [None], 0, threads=1)

    def evaluate():
        return [evaluator.measures({0: LearnerPolicy(learner, 0)}, 4)[0]["return"]]

    with capturing(False):
        eager, replays = evaluate()[0], []
    call = Kernels.__call__
    monkeypatch.setattr(Kernels, "__call__", lambda self: replays.append(call(self)))
    assert evaluate()[0].tolist() == eager.tolist()
    assert len(replays) > 3
    assert not caplog.text


def test_a_subclass_s_hooks_run_in_every_update_unless_it_promises():
    class Counts(Replay):
        calls = 0

        def extend_batch(self, update):
            self.calls += 1

    class OnlySelects(Replay):
        def select(self, task, learner, budget):
            return range(budget)

    counts = Counts()
    learn(make_learner(), counts, make_task(0, 30))
    assert counts.calls == 30
    assert learn(make_learner(), OnlySelects(), make_task(0)).repeater.replays


def test_a_broken_promise_falls_back_to_eager_updates_and_says_so(caplog):
    class ReadsBack(Strategy):
        capturable = True
        calls = 0

        def change_gradient(self, update, group, gradient):
            self.calls += 1
            gradient /= float(gradient.norm())

    strategy = ReadsBack()
    with caplog.at_level(logging.WARNING):
        learn(make_learner("bc"), strategy, make_task(0, 30))
    assert strategy.calls == 30
    assert "run slower" in caplog.text


@pytest.mark.parametrize(("algo", "period"), [("bc", 1), ("td3_plus_bc", 2), ("diffusion_ql", 5)])
def test_a_whole_period_is_captured_as_one_step(algo, period):
    replays = learn(make_learner(algo), FineTune(), make_task(0, 30)).repeater.replays
    assert {len(kind) for kind in replays} == {period}


def test_a_pause_within_a_period_sees_exactly_its_count_of_updates():
    seen, learner, shorter = [], make_learner(), make_learner()
    task = make_task(0, 40)
    trainer = TaskTrainer(learner, FineTune(), task, make_world(task.data))
    trainer.train_block(0, pauses={21: lambda: seen.append(learner.snapshot())})
    learn(shorter, FineTune(), make_task(0, 21))
    torch.testing.assert_close(seen, [shorter.snapshot()], rtol=0, atol=0)
    unpaused = learn(make_learner(), FineTune(), task)
    assert torch.equal(learner.critic.weights, unpaused.learner.critic.weights)
    assert trainer.losses() == unpaused.losses()


@pytest.mark.parametrize("algo", ["td3_plus_bc", "combo", "diffusion_ql"])
def test_a_finished_task_s_data_and_buffers_are_freed_at_once(algo):
    """Left to the cycle collector, they would pile up over a long sequence."""
    learner, strategy, task = make_learner(algo), Replay(), make_task(0, 80)
    gc.disable()
    try:
        trainer = learn(learner, strategy, task)
        kept = [
            weakref.ref(x) for x in (trainer, trainer.repeater, trainer.sampler, task.data.actions)
        ]
        del trainer, task
        assert [reference() for reference in kept] == [None] * 4
    finally:
        gc.enable()


def test_an_idle_head_stays_put_under_momentum_and_weight_decay():
    class RehearsesOnce(Replay):
        def extend_batch(self, update):
            if update.step == 1:
                self.heads = update.learner.actor.head_block(update.learner.actor.weights).clone()
            return super().extend_batch(update) if update.step == 0 else None

    learner, strategy = (
        make_learner("bc", optim_factory=AdamWFactory(weight_decay=0.1)),
        RehearsesOnce(),
    )
    learn(learner, strategy, make_task(0))
    learn(learner, strategy, make_task(1))
    moved = (learner.actor.head_block(learner.actor.weights) != strategy.heads).any((0, 2, 3))
    assert moved.tolist() == [False, True, False]


@pytest.mark.parametrize("freezes", [True, False])
def test_rehearsal_holds_the_shared_layers_and_leaves_old_heads_as_they_were(freezes):
    def second_task(strategy):
        learner = make_learner("iql")
        learn(learner, strategy, make_task(0))
        before = [network.weights.clone() for network in (learner.actor, learner.critic)]
        learn(learner, strategy, make_task(1))
        return zip((learner.actor, learner.critic), before, strict=True)

    strategy = Replay()
    strategy.freeze_heads, strategy.alpha = freezes, 1.0
    for (network, old), (plain, _) in zip(
        second_task(strategy), second_task(FineTune()), strict=True
    ):
        heads = zip(*(network.head_tensors(x, 0) for x in (old, network.weights)), strict=True)
        assert all(torch.equal(*pair) for pair in heads) == freezes
        assert not torch.equal(network.weights, plain.weights)

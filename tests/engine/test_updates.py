"""An update is shaped for capture, and capturing it changes no number."""

import logging
from collections import defaultdict

import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, AdamWFactory

from cl_orl import Replay, Strategy
from cl_orl.engine import stage as stage_module
from cl_orl.engine.capture import capture
from cl_orl.engine.updater import Updater
from cl_orl.experiment.plugins import find_plugin
from cl_orl.experiment.registry import STRATEGIES as STRATEGY_NAMES
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.independent import Independent
from cl_orl.strategies.joint import Joint
from cl_orl.strategies.memory import Memory
from cl_orl.strategies.none import FineTune
from tests.helpers import LEARNERS, learn, make_learner, make_rows, make_task, make_world

STRATEGIES = [FineTune, Replay, CloneOutputs, Independent, Joint]


def three_tasks(learner, strategy, steps=30):
    earlier, device = Memory(), learner.layout.device
    for index in range(3):
        task = make_task(index, steps, device=device, earlier=earlier)
        stage = learn(learner, strategy, task)
        earlier.add(task.data)
    return stage


@pytest.mark.parametrize("algo", LEARNERS)
@pytest.mark.parametrize(
    ("cls", "heads"),
    [(FineTune, "per_task"), (Replay, "per_task"), (CloneOutputs, "one_hot"), (Joint, "single")],
)
def test_an_update_reads_nothing_back_and_changes_state_in_place(cls, algo, heads):
    """The meta device holds no values, so any read to the host raises."""
    learner, strategy, earlier = make_learner(algo, heads=heads, device="meta"), cls(), Memory()
    for old in (0, 1):
        rows = make_rows(20, old, device="meta")
        earlier.add(rows)
        if hasattr(strategy, "memory"):
            strategy.memory.add(strategy.label(rows, learner))
    task = make_task(2, device="meta", earlier=earlier)
    updater, feed = (
        Updater(learner, strategy, task),
        learner.feed(task.data, 10, make_world(task.data)),
    )

    def state():
        weights = (network.weights for network in learner.networks.values())
        return [*updater.state().values(), *feed.state.values(), *weights]

    before = state()
    for step in sorted({0, 1, *(span.start for span in learner.phases(10).values())}):
        feed.prepare(step)
        assert updater.update(step, feed.sample(step, torch.Generator())).is_meta
    assert all(a is b for a, b in zip(before, state(), strict=True))


@pytest.mark.parametrize("name", STRATEGY_NAMES.built_in)
def test_every_built_in_strategy_s_updates_are_recorded_and_read_nothing_back(name, caplog):
    """The recorder refuses any operation that moves a value to or from the host."""
    learner, strategy = make_learner(), find_plugin(STRATEGY_NAMES, name).cls()
    vars(strategy).update(samples=2, most_rows=20)
    replays = three_tasks(learner, strategy, steps=4).repeater.replays
    assert replays
    assert all(replays.values())
    assert not caplog.text


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        *((cls, {"algo": algo}) for cls in STRATEGIES for algo in ("td3_plus_bc", "bc")),
        *((cls, {"algo": algo}) for cls in (Replay, CloneOutputs) for algo in LEARNERS[2:]),
        (Replay, {"algo": "combo", "layout": {"replay_model": True}}),
        (Replay, {"algo": "gmpo", "variant": "softmax_static", "path": "icfm"}),
        (Replay, {"algo": "qvpo", "actions": "behaviour", "entropy_weight": 0.02}),
        (Replay, {"heads": "one_hot"}),
        (Replay, {"heads": "single", "critic_optim_factory": AdamFactory(clip_grad_norm=0.1)}),
        (CloneOutputs, {"encoder": VectorEncoderFactory([8, 8], "gelu", use_layer_norm=True)}),
    ],
)
def test_recorded_updates_equal_eager_ones_bit_for_bit(cls, options, monkeypatch):
    recorded, eager = make_learner(**options), make_learner(**options)
    assert all(three_tasks(recorded, cls()).repeater.replays.values())
    monkeypatch.setattr(stage_module, "is_capturable", lambda plugin: False)
    three_tasks(eager, cls())
    for name, network in recorded.networks.items():
        assert torch.equal(network.weights, eager.networks[name].weights)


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


def test_a_replay_sees_new_inputs_and_starts_its_temporaries_afresh():
    x = torch.arange(6.0).view(2, 3)

    def step():
        total = torch.zeros(3)
        total += x.mul_(2).sum(0)
        largest, where = x.t().max(1)
        return total + largest * torch.arange(3) + where

    replay = capture(step, defaultdict(list)).replay
    for _ in range(3):
        before = x.normal_().clone()
        replayed = replay().clone()
        x.copy_(before)
        assert torch.equal(replayed, step())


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

from dataclasses import dataclass, replace

import d3rlpy
import numpy as np
import pytest
import torch
from d3rlpy.algos import TD3PlusBC, TD3PlusBCConfig
from d3rlpy.algos.qlearning.torch.td3_plus_bc_impl import TD3PlusBCImpl
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.preprocessing import MultiplyRewardScaler, StandardObservationScaler
from hypothesis import given
from hypothesis import strategies as st

import cl_orl
from cl_orl import KeepsRows, Replay, Strategy, UsageError
from cl_orl.algos.d3rlpy_adapter.columns import next_actions
from cl_orl.core.episodes import returns_to_go
from cl_orl.strategies.none import FineTune
from tests.helpers import (
    ROOT,
    case,
    eager_if_short,
    learn,
    make_learner,
    make_rows,
    make_task,
    numbers,
    short_episodes,
    with_extras,
)

pytestmark = [short_episodes, eager_if_short]

EVERY = "AWAC BC BCQ BEAR CalQL CQL CRR DDPG IQL PLAS PLASWithPerturbation PRDC ReBRAC SAC TD3"
EVERY = [*EVERY.split(), "TD3PlusBC"]
NO_WARM_UP = {"BCQ": {}, "PLAS": {"warmup_steps": 2}, "PLASWithPerturbation": {"warmup_steps": 2}}


def two_tasks(learner, strategy, steps=4):
    for index in range(2):
        learn(learner, strategy, with_extras(make_task(index, steps), learner))
    return learner


def test_every_continuous_q_learning_algorithm_is_covered():
    configs = [
        value()
        for name, value in vars(d3rlpy.algos).items()
        if name.endswith("Config") and isinstance(value, type)
    ]
    algos = [config.create() for config in configs if type(config).__name__ != "TransformerConfig"]
    continuous = d3rlpy.ActionSpace.CONTINUOUS
    found = {
        type(algo).__name__
        for algo in algos
        if isinstance(algo, d3rlpy.algos.QLearningAlgoBase) and algo.get_action_type() == continuous
    }
    assert found == {*EVERY, "RandomPolicy"}


@pytest.mark.parametrize("name", EVERY)
def test_it_trains_every_network_rehearses_and_comes_back_as_itself(name):
    def trained(strategy):
        return two_tasks(make_learner(f"d3rlpy:{name}", **NO_WARM_UP.get(name, {})), strategy)

    class Weightless(Replay):
        alpha = 0.0

    plain, rehearsing = trained(FineTune()), trained(Replay())
    torch.testing.assert_close(trained(Weightless()).snapshot(), plain.snapshot(), atol=0, rtol=0)
    for group in plain.retained_groups():
        assert not torch.equal(group.network.weights, plain.untrained().parts[group.name].weights)
        assert not torch.equal(group.network.weights, rehearsing.parts[group.name].weights)
    assert type(rehearsing.to_d3rlpy(1)) is getattr(d3rlpy.algos, name)


@pytest.mark.parametrize(
    "name", ["ReBRAC", "PLAS", *(case(x, by_default=False) for x in ("AWAC", "BCQ", "CRR"))]
)
def test_it_runs_through_a_sequence_from_the_command_line(cli, tiny, name, tmp_path):
    flags = ["--steps=6", "--set=eval_episodes=1", "--set=eval_points=1", "--set=algo.batch_size=8"]
    flags += ["--set=algo.n_action_samples=2"] if name == "BCQ" else []
    out = tmp_path / "out"
    answer = cli(
        "run", "--dataset", tiny, f"--algo=d3rlpy:{name}", "--replay=orl", "--out", out, *flags
    )
    assert (answer.status, f"d3rlpy:{name} with replay orl" in answer.out) == (0, True)
    cl_orl.load_run(out).policy(0).save(str(tmp_path / "policy.d3"))
    actions = d3rlpy.load_learnable(str(tmp_path / "policy.d3")).predict(np.ones((3, 20), "f"))
    assert actions.shape == (3, 6)


def test_rehearsal_equals_the_built_in_learner_s():
    """Behaviour cloning has no noise and no batch statistic, so the two must agree."""

    class Strong(Replay):
        alpha = 0.7

    own, stock = make_learner("bc", heads="single"), make_learner("d3rlpy:BC", heads="single")
    stock.algorithm.impl.modules.imitator.load_state_dict(own.to_d3rlpy(0).impl.policy.state_dict())
    seen = make_rows(50, seed=3).observations
    torch.testing.assert_close(*(two_tasks(x, Strong(), 15).act(seen, 0) for x in (own, stock)))


def test_rehearsal_keeps_an_old_task_that_fine_tuning_loses():
    class Strong(Replay):
        alpha = 1.0

    old, errors = make_rows(300, seed=5), []
    for strategy in (FineTune(), Strong()):
        learner = make_learner("d3rlpy:ReBRAC", actor_beta=10.0, actor_learning_rate=0.01)
        actions = two_tasks(learner, strategy, 200).act(old.observations, 0)
        errors.append((actions - old.actions).square().mean())
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("through", ["weights", "actions"])
def test_an_added_loss_reaches_the_weights(through):
    class ToZero(Strategy):
        def add_loss(self, update, group):
            acted = update.learner.act(update.batch.observations, 0)
            return 100 * (acted if through == "actions" else group.network.weights).square().mean()

    rows = make_rows(100)
    plain, held = (make_learner("d3rlpy:BC", learning_rate=0.01) for _ in range(2))
    learn(plain, FineTune(), make_task(0, 150))
    learn(held, ToZero(), make_task(0, 150))
    assert held.act(rows.observations, 0).std() < 0.5 * plain.act(rows.observations, 0).std()


def test_an_extra_gradient_trains_nothing_not_even_the_temperature():
    class Looks(KeepsRows):
        def change_gradient(self, update, group, gradient):
            assert group.gradient(update.batch).any()

        def end_task(self, task, learner):
            assert all(group.gradient(task.data).any() for group in learner.groups())

    plain, looking = (two_tasks(make_learner("d3rlpy:CQL"), s) for s in (FineTune(), Looks()))
    torch.testing.assert_close(looking.snapshot(), plain.snapshot(), atol=0, rtol=0)


def test_a_strategy_can_hold_weights_still():
    class Freezes(Strategy):
        def change_weights(self, update, group, before):
            if group.name == "actor":
                group.network.weights.copy_(before)

    learner, seen = two_tasks(make_learner("d3rlpy:TD3"), Freezes()), make_rows(5).observations
    assert torch.equal(learner.act(seen, 0), learner.untrained().act(seen, 0))


@pytest.mark.parametrize("replay", ["independent", "joint", f"{ROOT}/examples/anchor.py:Anchor"])
def test_other_strategies_change_the_result(run, replay):
    plain, other = (run(algo="d3rlpy:AWAC", replay=name, steps=4) for name in ("none", replay))
    assert plain.returns[1][0] == other.returns[1][0]
    assert plain.returns[2] != other.returns[2]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_next_actions_and_returns_stay_within_their_episode(flags):
    terminals, ends = (torch.tensor(column) for column in zip(*flags, strict=True))
    rows, episodes = replace(make_rows(len(flags)), terminals=terminals.float()), ends.cumsum(0)
    later, total = next_actions(rows, episodes), 0.0
    returns = returns_to_go(rows, episodes, 0.9)
    for i in reversed(range(len(flags))):
        goes_on = i + 1 < len(flags) and bool(episodes[i + 1] == episodes[i])
        total = float(rows.rewards[i]) + 0.9 * total * (goes_on and not terminals[i])
        assert float(returns[i]) == pytest.approx(total, abs=1e-4)
        assert torch.equal(later[i], rows.actions[i + goes_on])


class PushedImpl(TD3PlusBCImpl):
    def compute_actor_loss(self, batch, action):
        loss = super().compute_actor_loss(batch, action)
        return replace(loss, actor_loss=loss.actor_loss - self.push * action.mu.mean())


class Pushed(TD3PlusBC):
    def inner_create_impl(self, observation_shape, action_size):
        super().inner_create_impl(observation_shape, action_size)
        self._impl.__class__, self._impl.push = PushedImpl, self._config.push
        self._impl._compute_actor_grad = self._impl.compute_actor_grad


@dataclass
class PushedConfig(TD3PlusBCConfig):
    push: float = 0.0

    def create(self, device=False, enable_ddp=False):
        return Pushed(self, device, enable_ddp)


def test_a_user_s_own_algorithm_runs_from_its_config_object(run):
    config = PushedConfig(
        push=-100.0,
        actor_learning_rate=0.03,
        actor_encoder_factory=VectorEncoderFactory([8], dropout_rate=0.1),
        observation_scaler=StandardObservationScaler(),
    )
    result, seen = run(algo=config, replay="orl", steps=40), np.zeros((1, 20), "f")
    assert (result.config["algo"], result.config["algo.push"]) == ("PushedConfig", -100.0)
    assert result.config["algo.actor_encoder_factory.dropout_rate"] == 0.1
    assert result.provenance["plugins"]["algo"]
    assert (result.policy(0).predict(seen) < -0.9).all()
    with pytest.raises(UsageError, match="Give it again"):
        cl_orl.load_run(result.folder).policy(0)
    assert isinstance(cl_orl.load_run(result.folder, algo=config).policy(0), Pushed)


def test_a_config_object_is_the_same_run_as_its_name_with_settings(run):
    named = run(algo="d3rlpy:rebrac", steps=4, set={"algo.actor_beta": 0.5})
    given = run(algo=d3rlpy.algos.ReBRACConfig(actor_beta=0.5), steps=4)
    assert (given.config, numbers(given)) == (named.config, numbers(named))


def test_a_default_warm_up_shrinks_with_the_budget(run):
    assert run(algo="d3rlpy:PLAS", steps=10).config["algo.warmup_steps"] == 5


class OwnFit(TD3PlusBC):
    def fit(self, *arguments, **options):
        raise NotImplementedError


class OwnFitConfig(TD3PlusBCConfig):
    def create(self, device=False, enable_ddp=False):
        return OwnFit(self, device, enable_ddp)


class SamplingImpl(TD3PlusBCImpl):
    def inner_predict_best_action(self, x):
        return super().inner_predict_best_action(x) * torch.rand(())


class Sampling(TD3PlusBC):
    def inner_create_impl(self, observation_shape, action_size):
        super().inner_create_impl(observation_shape, action_size)
        self._impl.__class__ = SamplingImpl


class SamplingConfig(TD3PlusBCConfig):
    def create(self, device=False, enable_ddp=False):
        return Sampling(self, device, enable_ddp)


class WeighsRows(Replay):
    def extend_batch(self, update):
        return update.batch[:4].weighted(torch.arange(4.0))


class MakesRows(Strategy):
    def extend_batch(self, update):
        return cl_orl.Batch(**update.batch[:4].columns, task=0)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"algo": "d3rlpy:Rebrack"}, "Did you mean 'ReBRAC'"),
        ({"algo": "d3rlpy:DQN"}, "discrete actions"),
        ({"algo": "d3rlpy:RandomPolicy"}, "learns nothing"),
        ({"algo": OwnFitConfig()}, "overrides `fit`"),
        ({"algo": TD3PlusBCConfig().create()}, "config"),
        ({"algo": TD3PlusBCConfig(reward_scaler=MultiplyRewardScaler(2))}, "reward_scale "),
        ({"algo": "d3rlpy:PLAS", "set": {"algo.warmup_steps": 20}}, "never leave its warm-up"),
        ({"algo": "d3rlpy:CRR", "set": {"algo.weight_type": "?"}}, "invalid weight type"),
        ({"algo": "d3rlpy:AWAC", "set": {"heads": "per_task"}}, "one head"),
        ({"algo": "d3rlpy:AWAC", "set": {"n_begin_steps": 2}}, "none of its own"),
        ({"algo": SamplingConfig(), "replay": "bc"}, "the same action for a state"),
        ({"algo": "d3rlpy:AWAC", "replay": WeighsRows}, "a weight for each row"),
        ({"algo": "d3rlpy:ReBRAC", "replay": MakesRows}, "next action"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tiny, tmp_path, options, reason):
    with pytest.raises(UsageError, match=reason):
        cl_orl.run(tiny, steps=20, out=tmp_path / "refused", progress=False, **options)
    assert not (tmp_path / "refused").exists()

"""Strategies that need `group.output` work with every one of d3rlpy's algorithms."""

import copy
from functools import cache

import pytest
import torch
from d3rlpy.models import IQNQFunctionFactory, VectorEncoderFactory

from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.distill import Distill
from cl_orl.strategies.ewc import EWC
from cl_orl.strategies.generative import GenerativeReplay
from cl_orl.strategies.mas import MAS
from cl_orl.strategies.none import FineTune
from cl_orl.strategies.oer import OER
from cl_orl.strategies.r_walk import RWalk
from cl_orl.strategies.selectors.random import RandomTransition
from tests.algos.d3rlpy_adapter.test_adapter import EVERY, NO_WARM_UP
from tests.helpers import (
    covering,
    eager_if_short,
    learn,
    make_learner,
    make_rows,
    make_task,
    short_episodes,
    with_extras,
)

pytestmark = [short_episodes, eager_if_short]

SAMPLING = ["BCQ", "BEAR", "CRR"]


def strategy_of(cls, **settings):
    strategy = cls()
    vars(strategy).update(selector=RandomTransition(), **settings)
    return strategy


def train(learner, strategy, index, steps):
    learn(learner, strategy, with_extras(make_task(index, steps, count=2), learner))
    return strategy.policy(0, learner)


@pytest.mark.parametrize(("name", "cls"), covering(EVERY, [CloneOutputs, EWC]))
def test_a_distilling_and_a_fisher_strategy_hold_every_algorithm_s_actor(name, cls):
    def actor_after(strategy):
        learner = make_learner(f"d3rlpy:{name}", tasks=2, **NO_WARM_UP.get(name, {}))
        for index in range(2):
            train(learner, strategy, index, 5)
        return learner.networks["actor"].weights

    held, free = (actor_after(strategy_of(cls, samples=4, alpha=x)) for x in (cls.alpha, 0.0))
    assert held.isfinite().all()
    assert not torch.equal(held, free)


@pytest.mark.parametrize(("name", "replay"), [("IQL", "oer"), ("CRR", "oer"), ("BCQ", "distill")])
def test_a_strategy_that_copies_the_policy_runs_through_a_sequence(run, name, replay):
    done = run(algo=f"d3rlpy:{name}", replay=replay, select="random_transition", steps=4)
    assert done.returns[2] != done.returns[1]


NOISY_LAYERS = {
    "encoder": VectorEncoderFactory([32], use_batch_norm=True, dropout_rate=0.3),
    "q_func_factory": IQNQFunctionFactory(n_quantiles=4, n_greedy_quantiles=4),
}


@pytest.mark.parametrize("settings", [{}, NOISY_LAYERS])
@pytest.mark.parametrize("name", [*SAMPLING, "TD3"])
def test_an_output_depends_on_its_row_alone_and_draws_no_random_number(name, settings):
    learner, rows = make_learner(f"d3rlpy:{name}", **settings), make_rows(9)
    groups, order, before = learner.retained_groups(), [7, 2, 2, 5], torch.get_rng_state()
    for group in groups:
        learner.algorithm.impl.modules.set_train()  # As it is within an update.
        torch.testing.assert_close(group.output(rows[order]), group.output(rows)[order])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", SAMPLING)
def test_every_weight_that_acts_has_a_gradient(name):
    learner = make_learner(f"d3rlpy:{name}", encoder=VectorEncoderFactory([8], "tanh"))
    modules = learner.algorithm.impl.modules
    idle = set(modules.vae_encoder.parameters()) if name != "CRR" else set()
    for group in learner.retained_groups():
        power = group.mean_gradient_power(make_rows(2), group.output, 2)
        pairs = zip(learner.algorithm.tensors[group.name], group.network.blocks(power), strict=True)
        assert all(bool(found.any()) == (tensor not in idle) for tensor, found in pairs)


@pytest.mark.parametrize("name", SAMPLING)
def test_padded_actions_are_no_part_of_an_output(name):
    learner = make_learner(f"d3rlpy:{name}", tasks=2, layout={"sizes": ((5, 1), (5, 2))})
    actor = next(group for group in learner.groups() if group.name == "actor")
    outputs = actor.output(make_rows(4)).view(4, -1, 2)
    assert outputs[..., 0].all()
    assert not outputs[..., 1].any()


def test_a_deep_copy_acts_with_its_own_weights():
    learner, seen = make_learner("d3rlpy:BC"), make_rows(5).observations
    before, twin = learner.act(seen, 0), copy.deepcopy(learner)
    twin.networks["actor"].weights.zero_()
    assert not twin.act(seen, 0).any()
    assert torch.equal(learner.act(seen, 0), before)


@cache
def forgetting(name, cls):
    """How far the second task moves the actions of the first, under the same noise."""
    learner = make_learner(
        f"d3rlpy:{name}", tasks=2, actor_learning_rate=0.01, **OWN_SETTINGS[name]
    )
    strategy, seen, actions = strategy_of(cls, **STRATEGY_SETTINGS[cls]), make_rows(200, seed=1), []
    for index in range(2):
        policy = train(learner, strategy, index, 40)
        draws = [
            policy.act(seen.observations, 0, torch.Generator().manual_seed(k)) for k in range(20)
        ]
        actions.append(torch.stack(draws).mean(0))
    return float((actions[1] - actions[0]).square().mean())


OWN_SETTINGS = {
    "BCQ": {"imitator_learning_rate": 0.01},
    "BEAR": {"imitator_learning_rate": 0.01},
    "CRR": {},
}
STRATEGY_SETTINGS = {
    FineTune: {},
    CloneOutputs: {"alpha": 10.0},
    OER: {},
    Distill: {},
    GenerativeReplay: {"alpha": 10.0, "width": 16, "model_share": 3.0},
    EWC: {"samples": 10},
    RWalk: {"samples": 10},
    MAS: {"samples": 10},
}


@pytest.mark.parametrize(("cls", "name"), covering(list(STRATEGY_SETTINGS)[1:], SAMPLING))
def test_a_sampling_algorithm_retains_what_fine_tuning_loses(name, cls):
    assert forgetting(name, cls) < forgetting(name, FineTune) / 3

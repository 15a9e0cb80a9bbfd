"""The strategies that add parameters: what they keep, what they learn and what they reuse."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.nn.functional import cosine_similarity

from cl_orl import UnsupportedError, Update, UsageError
from cl_orl.config.plugins import find_plugin
from cl_orl.config.registry import STRATEGIES
from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.strategies.base import descriptions
from cl_orl.strategies.base.anchors import Mixture
from cl_orl.strategies.base.composition import attention
from cl_orl.testing import check_strategy
from cl_orl.training.devices import cpu_threads
from cl_orl.training.hooks import with_adapters
from tests.helpers import learn, make_columns, make_learner, make_rows, make_task, short_episodes

pytestmark = short_episodes

PROBES = make_rows(200, seed=1).observations
PRUNE, RANDOM = {"capacity": "prune"}, {"masks": "random"}


def strategy_of(name, **settings):
    strategy = find_plugin(STRATEGIES, name).cls()
    vars(strategy).update(settings)
    return strategy


def actions(strategy, learner, index):
    """In the second step of an episode, so that a learner with a history has some."""
    acting = strategy.policy(index, with_adapters(strategy, index, learner))
    policy = acting if isinstance(acting, Policy) else LearnerPolicy(acting, index)
    stream, rewards = torch.Generator().manual_seed(0), torch.ones(200)
    with torch.no_grad():
        _, state = policy.act(PROBES.flip(0), rewards, policy.start(200), stream)
        return policy.act(PROBES, rewards, state, stream)[0]


def learned(strategy, kinds, steps=300):
    """Cloning on tasks whose data is of these kinds. It returns each task's final error."""
    learner = make_learner("bc", len(kinds), learning_rate=1e-2, cosine_decay=True)
    with cpu_threads(1):
        for index, kind in enumerate(kinds):
            data = replace(make_rows(1000, kind, seed=2 + index), task=index)
            learn(learner, strategy, replace(make_task(index, steps, len(kinds)), data=data))
    tests = [replace(make_rows(200, kind, seed=99), task=0) for kind in kinds]
    errors = []
    for index, rows in enumerate(tests):
        acting = strategy.policy(index, with_adapters(strategy, index, learner))
        own = getattr(acting, "learner", acting).act(
            rows.observations, getattr(acting, "task", index)
        )
        errors.append(float((own.detach() - rows.actions).square().mean() / rows.actions.var()))
    return errors


@pytest.mark.parametrize(
    ("name", "algo", "settings"),
    [
        *(
            (name, algo, {})
            for name in ("lora", "progressive")
            for algo in ("td3_plus_bc", "diffusion_dice", "dt", "diffuser")
        ),
        *(("compose", "dt", own) for own in ({}, PRUNE)),
        ("subspace", "dt", {}),
        ("packnet", "td3_plus_bc", RANDOM),
    ],
)
def test_an_old_task_s_actions_never_change(name, algo, settings):
    small = {"num_layers": 1} if algo == "dt" else {}
    strategy, learner, first = strategy_of(name, **settings), make_learner(algo, **small), []
    for index in range(3):
        before = actions(strategy, learner, index)
        learn(learner, strategy, make_task(index, steps=6))
        first.append(actions(strategy, learner, index))
        assert not torch.equal(first[-1], before)
    for index in range(2):
        assert torch.equal(actions(strategy, learner, index), first[index])


@pytest.mark.parametrize(
    ("name", "settings"), [("lora", {}), ("progressive", {}), ("packnet", RANDOM)]
)
def test_every_task_is_learned(name, settings):
    assert max(learned(strategy_of(name, **settings), [0, 1])) < 0.2


@pytest.mark.parametrize("settings", [{}, PRUNE], ids=["grow", "prune"])
def test_compose_reuses_the_policy_of_a_repeated_task_and_no_other(settings):
    strategy = strategy_of("compose", threshold=0.2, **settings)
    assert max(learned(strategy, [0, 1, 1, 2])) < 0.3
    assert strategy.reused == {2: 1}
    assert list(strategy.decoders) == [1, 3]


def test_subspace_adds_an_anchor_only_for_a_new_task():
    strategy = strategy_of("subspace", threshold=0.2)
    assert max(learned(strategy, [0, 1, 0, 2, 1])) < 0.2
    assert len(strategy.anchors["actor"]) == 3


def test_an_anchor_s_gradient_is_autograd_s():
    anchors, slope = torch.randn(4, 30), torch.randn(30)
    mixture, new = Mixture(anchors), anchors[-1].clone().requires_grad_()
    mixture.noise.normal_()
    loss = mixture.shares() @ torch.cat([anchors[:-1], new[None]]) @ slope
    loss = loss + 0.3 * cosine_similarity(anchors[:-1], new[None]).square().mean()
    of_anchor, of_z = torch.autograd.grad(loss, [new, mixture.z])
    torch.testing.assert_close(mixture.anchor_gradient(slope, 0.3), of_anchor)
    ours = torch.autograd.grad(mixture.loss(make_rows(2)).mean(), mixture.z)[0]
    torch.testing.assert_close(ours, of_z)


def test_a_later_column_reads_the_earlier_ones():
    strategy, learner = strategy_of("progressive"), make_learner("bc")
    for index in range(3):
        learn(learner, strategy, make_task(index, steps=20))
    before = actions(strategy, learner, 2)
    strategy.columns[0]["actor"].network.weights.mul_(2)
    assert (actions(strategy, learner, 2) - before).abs().max() > 1e-5


def test_the_attention_has_the_least_error_among_weights_that_sum_to_one():
    policies = list(torch.randn(4, 300, 2, generator=torch.Generator().manual_seed(0)))
    wanted = 0.7 * policies[0] + 0.5 * policies[2] - 0.4 * policies[3]
    errors = (torch.stack(policies) - wanted).flatten(1).double().numpy()
    best = minimize(
        lambda w: np.mean((w @ errors) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    found = attention(policies, wanted, [], most=4)
    assert [found.get(place, 0) for place in range(4)] == pytest.approx(best.x, abs=0.01)
    assert attention(policies, wanted, [], most=1) == {0: 1.0}


def test_a_description_draws_attention_to_the_task_that_it_is_like(run, monkeypatch):
    class Letters:
        def __init__(self, name, device): ...

        def encode(self, text, normalize_embeddings):
            return np.eye(2, dtype="f")[int("left" in text)]

    def sources(last):
        texts = "go left", "go right", last
        tasks = [{"data": data, "description": x} for data, x in zip(datasets, texts, strict=True)]
        done = run({"tasks": tasks}, algo="bc", replay="compose", steps=60, set=settings)
        return list(done._stage(-1, "cpu").load(2).policy.learner.actor.adapter.decoder.shares)

    columns = make_columns(60, timeouts=[59], successors=True)
    datasets = [columns | {"actions": 0 * columns["actions"] + x} for x in (0.5, -0.5, 0.0)]
    settings = {"replay.text_model": "letters", "replay.sources": 1, "replay.threshold": 0}
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(UsageError, match="pip install sentence-transformers"):
        sources("left again")
    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=Letters)
    )
    assert (sources("left again"), sources("right again")) == ([0], [1])
    descriptions._model.cache_clear()


def test_random_masks_share_each_matrix_equally_and_a_task_uses_no_other_s():
    strategy, learner = strategy_of("packnet", **RANDOM), make_learner("bc", 4)
    for index in range(4):
        learn(learner, strategy, make_task(index, steps=3, count=4))
    used = [strategy.policy(task, learner).actor.linear_layers()[1][0] != 0 for task in range(4)]
    assert [int(own.sum()) for own in used] == [32 * 32 // 4] * 4
    assert (sum(own.int() for own in used) == 1).all()


def test_lwf_holds_the_old_head_where_fine_tuning_does_not():
    (held, new), (lost, _) = (learned(strategy_of(name), [0, 1]) for name in ("lwf", "none"))
    assert held < lost / 3
    assert new < 0.2


def test_lwf_s_teacher_sees_states_in_the_scale_that_it_learned():
    strategy, learner = strategy_of("lwf"), make_learner("bc", heads="single")
    strategy.end_task(make_task(0), learner)
    strategy.rescale(torch.full([5], 0.1))
    update, (actor,) = Update(make_task(1), learner, 0, make_rows(16, 1)), learner.groups()
    assert strategy.add_loss(update, actor) > 1e-3
    learner.actor.linear_layers()[0][0].mul_(10)  # It is the same function of raw states again.
    assert strategy.add_loss(update, actor) < 1e-10


@pytest.mark.parametrize(
    ("replay", "algo", "settings"),
    [
        *(
            (replay, "dt", {})
            for replay in ("lora", "progressive", "compose", "subspace", "distill")
        ),
        ("compose", "bc", {"replay.capacity": "prune", "replay.threshold": 9}),
        ("packnet", "td3_plus_bc", {"replay.masks": "random"}),
        ("l2m", "bc", {"heads": "single", "replay.pool": 1}),
        ("lora+router", "dt", {"heads": "single"}),
        ("bc", "diffuser", {"algo.inverse_dynamics": True}),
        ("orl", "d3rlpy:TACR", {}),
    ],
)
def test_it_resumes_exactly_and_is_captured(replay, algo, settings):
    assert check_strategy(replay, algos=[algo], set=settings) == {}


@pytest.mark.parametrize("name", ["lora", "progressive", "compose", "l2m"])
def test_a_learner_without_adapters_is_refused(name):
    with pytest.raises(UnsupportedError, match="needs adapters"):
        strategy_of(name).check_learner(make_learner("d3rlpy:BC"))

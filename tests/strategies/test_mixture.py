import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import UnsupportedError, Update
from cl_orl.strategies.base.gaussian_mixture import GaussianMixture, MixtureSampler
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.mixture import MixtureReplay
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from tests.helpers import learn, make_learner, make_rows, make_task


def correlated(seed, rows=3000, columns=5):
    stream = np.random.default_rng(seed)
    return stream.exponential(size=(rows, columns)) @ stream.normal(size=(columns, columns))


def fitted(points, nbytes=2000):
    return GaussianMixture.fit(torch.tensor(points, dtype=torch.float32), nbytes)


@given(st.integers(0, 1000), st.integers(1, 2000), st.sampled_from([1e-6, 1.0, 1e7]))
def test_a_mixture_has_numpy_s_mean_and_covariance_in_any_units(seed, nbytes, unit):
    points = correlated(seed, rows=400)
    model = fitted(points * unit, nbytes)
    means, factors = (x.double().numpy() / unit for x in model.components())
    mean = model.shares.numpy() @ means
    moments = factors @ factors.transpose(0, 2, 1) + np.einsum("ki,kj->kij", means, means)
    covariance = np.tensordot(model.shares.numpy(), moments, 1) - np.outer(mean, mean)
    np.testing.assert_allclose(mean, points.mean(0), atol=0.01)
    np.testing.assert_allclose(covariance, np.cov(points.T, bias=True), atol=0.03, rtol=0.01)


@given(st.integers(1, 60), st.integers(0, 20))
def test_it_fills_its_bytes_and_spends_none_on_the_covariance_of_constants(moving, constant):
    points = np.hstack([correlated(0, 600, moving), np.ones((600, constant))])
    model = fitted(points, 6000)
    nbytes, count = sum(x.nbytes for x in vars(model).values()), len(model.shares)
    assert nbytes <= 6000
    assert model.factors.shape[1] == moving * (moving + 1) // 2
    assert nbytes * (count + 1) / count > 6000 or count > 0.8 * min(12, 600 // (2 * moving))


def test_draws_follow_a_curve_and_keep_constants_and_exact_relations():
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 4000)
    x, y = np.cos(angle), np.sin(angle)
    torch.manual_seed(0)
    drawn, _ = MixtureSampler([fitted(np.stack([x, np.full(4000, 0.1), y, x - y], 1))]).sample(5000)
    x, constant, y, difference = drawn.T
    assert (x.hypot(y) - 1).abs().mean() < 0.025  # A single Gaussian would give 0.4.
    assert len(constant.unique()) == 1
    assert constant[0] == pytest.approx(0.1)
    torch.testing.assert_close(difference, x - y, atol=0.005, rtol=0)


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((50, 3)), np.eye(3)], ids=len)
def test_a_task_of_few_or_equal_rows_can_be_modelled(points):
    drawn, _ = MixtureSampler([fitted(points)]).sample(100)
    np.testing.assert_allclose(drawn.sum(1), points[0].sum(), atol=0.01)


def test_every_draw_is_spread_evenly_over_tasks_and_follows_each_one_s_shares():
    torch.manual_seed(0)
    noise = np.random.default_rng(0).normal(0, 0.01, (1000, 1))
    lopsided = noise + (np.arange(1000) % 10 == 1)[:, None]
    sampler = MixtureSampler([fitted(noise - 5), fitted(lopsided), fitted(noise + 5, 1)])
    draws = [sampler.sample(30) for _ in range(200)]
    assert all(tasks.bincount().tolist() == [10, 10, 10] for _, tasks in draws)
    points, tasks = map(torch.cat, zip(*draws, strict=True))
    means = [points[tasks == task].mean().item() for task in range(3)]
    assert means == pytest.approx([-5, 0.1, 5], abs=0.02)


@pytest.mark.parametrize("factor", [None, 0.25])
def test_the_loss_is_alpha_times_the_distance_from_the_policy_as_the_task_began(factor):
    learner, strategy = make_learner(), MixtureReplay()
    learn(learner, strategy, make_task(0))
    then, (before, _) = learner.copy(), strategy.models[0].components()
    if factor:
        strategy.rescale(torch.full((learner.layout.observation_size,), factor))
        after, _ = strategy.models[0].components()
        torch.testing.assert_close(after[:, 0], factor * before[:, 0])
        torch.testing.assert_close(after[:, -1], before[:, -1])  # An action.
    strategy.begin_task(make_task(1), learner)
    learner.actor.weights.mul_(1.1)
    update = Update(make_task(1), learner, 0, make_rows(8, 1))
    critic, actor = learner.groups()
    loss, states = strategy.add_loss(update, actor), update.scratch[id(strategy)].observations
    distance = (learner.act(states, 0) - then.act(states / (factor or 1), 0)).square().mean()
    torch.testing.assert_close(loss, strategy.alpha * distance, atol=0, rtol=1e-4)
    assert len(states) == update.task.replay_batch
    assert loss > 0
    assert strategy.add_loss(update, critic) is None


def test_it_carries_only_its_models_and_at_equal_bytes_drifts_far_less_than_bc():
    def drift_and_bytes(strategy):
        vars(strategy).update(alpha=1.0, task_bytes=400)
        learner, unseen = make_learner("bc", learning_rate=3e-3), make_rows(500, seed=9)
        learn(learner, strategy, make_task(0, steps=300, budget=8))
        then = learner.act(unseen.observations, 0)
        nbytes = Checkpointer(learner, strategy).measure().nbytes
        learn(learner, strategy, make_task(1, steps=400, count=2))
        return (learner.act(unseen.observations, 0) - then).square().mean().item(), nbytes

    ours, theirs = drift_and_bytes(MixtureReplay()), drift_and_bytes(CloneOutputs())
    assert ours[0] < theirs[0] / 3
    assert ours[1] <= 400 <= theirs[1]


def test_its_weight_grows_with_the_root_of_the_number_of_earlier_tasks():
    learner, strategy = make_learner("bc"), MixtureReplay()
    for index in (0, 1):
        learn(learner, strategy, make_task(index))
    strategy.begin_task(make_task(2), learner)
    learner.actor.weights.mul_(1.1)
    update = Update(make_task(2), learner, 0, make_rows(8, 2))
    loss, rows = strategy.add_loss(update, learner.groups()[0]), update.scratch[id(strategy)]
    distance = (learner.act_on(rows) - strategy.teacher.act_on(rows)).square().mean()
    assert set(rows.task_indices.tolist()) == {0, 1}
    torch.testing.assert_close(loss, 2**0.5 * strategy.alpha * distance, atol=0, rtol=1e-4)


@pytest.mark.parametrize("algo", ["dt", "diffuser"])
def test_a_learner_that_reads_windows_is_told_what_to_use(algo):
    with pytest.raises(UnsupportedError, match="--replay distill"):
        MixtureReplay().check_learner(make_learner(algo))


@pytest.mark.parametrize(("given", "name"), [("best", "mixture"), ("BEST+l2", "mixture+l2")])
def test_a_result_records_the_real_name_of_best(run, given, name):
    assert run(algo="bc", replay=given).config["replay"] == name

"""Weighting a dataset's episodes by their returns."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from cl_orl import Batch, Strategy
from cl_orl.algos.common.episode_weights import by_episode, episode_weight_columns
from tests.helpers import learn, make_learner, make_task


def weights(returns, starts=None, lengths=None, favour=4.0):
    """Of each episode. Its first row has its first state, and its last row all its reward."""
    lengths = torch.tensor([2] * len(returns) if lengths is None else lengths)
    episodes, ends = torch.arange(len(lengths)).repeat_interleave(lengths), lengths.cumsum(0)
    starts = torch.zeros(len(returns), 1) if starts is None else torch.tensor(starts).float()
    states, rewards = torch.ones(len(episodes), starts.shape[1]), torch.zeros(len(episodes))
    states[ends - lengths], rewards[ends - 1] = starts, torch.tensor(returns).float()
    rows = Batch(states, states, rewards, states, 0 * rewards, 0)
    rows = replace(rows, extras=episode_weight_columns(rows, episodes, favour))
    return by_episode(torch.ones(len(rows)), rows)[ends - 1].numpy()


def test_the_better_half_counts_exp_favour_times_as_much():
    found = weights([100, 200] * 20, favour=3.0)
    np.testing.assert_allclose(found, 2 * expit([-3, 3] * 20), rtol=1e-5)
    assert found[1] / found[0] == pytest.approx(np.exp(3), rel=1e-4)


@pytest.mark.parametrize("returns", [[5.0], [0.0] * 9, [1000.0, 1001.0, 999.0, 1002.0] * 5])
def test_episodes_that_earn_much_the_same_count_alike(returns):
    np.testing.assert_allclose(weights(returns), 1, atol=0.03)


def test_a_hard_start_does_not_count_against_an_episode():
    starts = np.random.default_rng(0).normal(size=(60, 5))
    returns = 50 * starts[:, 0]
    np.testing.assert_allclose(weights(returns, starts), 1, atol=0.1)
    assert weights(returns).min() < 0.05


def test_first_states_that_tell_nothing_explain_nothing_even_if_they_could_fit_anything():
    returns, starts = [100, 200] * 15, np.random.default_rng(0).normal(size=(30, 40))
    found = weights(returns, starts)
    assert found[1::2].min() > 10 * found[::2].max()


@given(
    st.lists(st.tuples(st.integers(-1000, 1000), st.integers(1, 9)), min_size=1, max_size=20),
    st.sampled_from([2.0**-10, 2.0**10]),
)
def test_rows_weigh_one_on_average_in_any_unit_of_reward(episodes, unit):
    returns, lengths = map(np.array, zip(*episodes, strict=True))
    found = weights(returns, lengths=lengths)
    assert np.average(found, weights=lengths) == pytest.approx(1, rel=1e-4)
    assert found.max() / found.min() <= np.exp(4) * 1.001
    assert (np.diff(found[returns.argsort()]) > -1e-5).all()
    np.testing.assert_allclose(weights(unit * returns, lengths=lengths), found, rtol=1e-4)


@pytest.mark.parametrize("algo", ["td3_plus_bc", "iql"])
def test_the_actor_takes_the_weighted_mean_of_two_behaviours(algo):
    task = make_task(0, steps=300, count=1, rows=2000)
    episodes = torch.arange(2000) // 20
    better = (episodes % 2).float()
    data = replace(task.data, actions=(better - 0.5)[:, None].repeat(1, 2), rewards=better)
    settings = {"alpha": 0} if algo == "td3_plus_bc" else {"weight_temp": 0}
    settings |= {"batch_size": 128, "cosine_decay": True, "actor_learning_rate": 0.01}
    for favour in (0.0, 2.0):
        learner = make_learner(algo, tasks=1, favour_returns=favour, **settings)
        rows = replace(data, extras=learner.extras(data, episodes))
        learn(learner, Strategy(), replace(task, data=rows, episodes=episodes))
        mean = float(learner.act(data.observations, 0).mean())
        assert mean == pytest.approx(expit(favour) - 0.5, abs=0.04)

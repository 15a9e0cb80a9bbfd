from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from sklearn.cluster import KMeans

from cl_orl import Update
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.distill import Distill, _root, gap_factor
from cl_orl.strategies.selectors.prototypes import Prototypes
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from tests.helpers import OBSERVATIONS, learn, make_learner, make_rows, make_task


@given(st.integers(0, 1000), st.integers(1, 30))
def test_the_noise_has_the_second_moments_of_the_gaps_that_scipy_finds(seed, kept):
    states = make_rows(200, seed=seed).observations * torch.tensor([1, 20, 0.1, 1, 0]) + 3
    points = (states[:, :4] / states[:, :4].std(0)).numpy()
    gaps = (states - states[KDTree(points[:kept]).query(points)[1]]).numpy()
    factor = gap_factor(states, states[:kept])
    np.testing.assert_allclose(factor @ factor.T, gaps.T @ gaps / 200, rtol=1e-3, atol=1e-3)


def test_a_matrix_on_which_float32_s_eigenvectors_are_nan_has_its_root():
    """These are moments of gaps in metaworld:handle-press-side, where 22 columns are constant."""
    moments = torch.from_numpy(np.load(Path(__file__).with_name("awkward_moments.npy")))
    factor = _root(moments)
    torch.testing.assert_close(factor @ factor.T, moments)


def test_each_task_s_neighbours_lie_where_its_own_states_do():
    """Task 0 lies on a line, and task 1 on another. Plain noise would leave both."""
    learner, strategy = make_learner("bc"), Distill()
    for index, slope in enumerate((1, -2)):
        task = make_task(index, steps=1, budget=5)
        task.data.observations[:, 1] = slope * task.data.observations[:, 0]
        learn(learner, strategy, task)
    for index, slope in enumerate((1, -2)):
        fresh = strategy.neighbours(strategy.memory.sample_task(index, 300)).observations
        assert len(fresh.unique(dim=0)) == 300
        torch.testing.assert_close(fresh[:, 1], slope * fresh[:, 0], atol=0.01, rtol=0)
        assert 0.6 < fresh[:, 0].std() < 1.6


def test_the_loss_is_alpha_times_the_distance_from_the_policy_that_the_last_task_left():
    learner, strategy = make_learner(), Distill()
    learn(learner, strategy, make_task(0))
    then = learner.copy()
    learn(learner, strategy, make_task(1, count=2))
    update = Update(make_task(1), learner, 0, make_rows(8, 1))
    critic, actor = learner.groups()
    loss, states = strategy.add_loss(update, actor), update.scratch[id(strategy)].observations
    distance = (learner.act(states, 0) - then.act(states, 0)).square().mean()
    torch.testing.assert_close(loss, strategy.alpha * distance, atol=0, rtol=1e-4)
    rows, strategy.critic_share = strategy.rehearsed(update), 0.25
    distance = (critic.output(rows) - then.groups()[0].output(rows)).square().mean()
    expected = 0.25 * strategy.alpha * distance
    torch.testing.assert_close(strategy.add_loss(update, critic), expected, atol=0, rtol=1e-3)
    assert min(loss, expected) > 0


def test_with_few_rows_it_stays_far_closer_to_its_former_self_than_bc():
    def drift(strategy, **settings):
        vars(strategy).update(alpha=1.0, **settings)
        learner, unseen = make_learner("bc", learning_rate=3e-3), make_rows(500, seed=9)
        learn(learner, strategy, make_task(0, steps=300, budget=8))
        then = learner.act(unseen.observations, 0)
        learn(learner, strategy, make_task(1, steps=400, count=2))
        return (learner.act(unseen.observations, 0) - then).square().mean().item()

    on_kept_rows = drift(CloneOutputs())
    assert drift(Distill()) < on_kept_rows / 3
    assert drift(Distill(), spread=0.0) == pytest.approx(on_kept_rows, rel=0.3)


def test_the_teacher_and_the_noise_count_as_memory():
    learner, strategy = make_learner(), Distill()
    checkpointer = Checkpointer(learner, strategy)
    learn(learner, strategy, make_task(0))
    least = strategy.memory.rows.nbytes + learner.actor.weights.nbytes + 4 * OBSERVATIONS**2
    assert least <= checkpointer.measure().nbytes < least + learner.actor.weights.nbytes


@pytest.mark.parametrize("seed", range(3))
def test_prototypes_lie_as_close_to_the_data_as_scikit_learn_s_and_closer_than_random_rows(seed):
    torch.manual_seed(seed)
    task = make_task(0, rows=2000)
    units = torch.tensor([1, 100, 0.01, 1, 1])
    scaled = replace(task, data=replace(task.data, observations=task.data.observations * units))
    states = task.data.observations

    def distance(rows):
        return np.square(KDTree(states[rows]).query(states)[0]).mean()

    centres = KMeans(30, random_state=seed).fit(states.numpy()).cluster_centers_
    ours = distance(Prototypes().select(scaled, None, 30))
    assert ours < 1.05 * distance(KDTree(states).query(centres)[1])
    assert ours < min(distance(rows) for rows in torch.arange(600).split(30))

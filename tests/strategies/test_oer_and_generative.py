from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from cl_orl import Update
from cl_orl.strategies.base.state_model import StateModel
from cl_orl.strategies.generative import GenerativeReplay
from cl_orl.strategies.none import FineTune
from cl_orl.strategies.oer import OER
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from tests.helpers import learn, make_learner, make_rows, make_task
from tests.strategies.test_strategies import errors, two_tasks


@pytest.mark.parametrize("algo", ["bc", "diffusion_bc"])
def test_mu_learns_as_if_there_were_no_memory(algo):
    with_oer, alone = (two_tasks(it, make_learner(algo), 30) for it in (OER(), FineTune()))
    assert torch.equal(with_oer.actor.weights, alone.actor.weights)


def test_pi_s_loss_is_its_distance_from_mu_plus_alpha_times_that_from_its_stored_actions():
    learner, strategy = make_learner(), OER()
    strategy.alpha = 0.5
    learn(learner, strategy, make_task(0))
    then = strategy.policy(0, learner).copy()
    learn(learner, strategy, make_task(1, count=2))
    update = Update(make_task(1), learner, 0, make_rows(8, 1))
    (group,), pi = strategy.groups(learner), strategy.policy(0, learner)
    now, kept = update.batch.observations, strategy.rehearsed(update).observations
    imitation = (pi.act(now, 1) - learner.act(now, 1)).square().mean()
    retention = (pi.act(kept, 0) - then.act(kept, 0)).square().mean()
    assert min(imitation, retention) > 1e-7
    loss = group.loss(update.batch).mean() + strategy.add_loss(update, group)
    torch.testing.assert_close(loss, imitation + 0.5 * retention, atol=0, rtol=1e-4)


def test_both_keep_the_old_task_and_learn_the_new():
    forgotten, _ = errors(FineTune())
    generative = GenerativeReplay()
    generative.width, generative.model_share = 32, 0.2
    for strategy in (OER(), generative):
        strategy.alpha = 1.0
        old, new = errors(strategy)
        assert old < forgotten / 3
        assert new < 0.2 * make_rows(500, 1).actions.var()


def test_the_state_model_keeps_an_old_task_s_shape_from_its_own_samples():
    """Task 0 lies on two blobs, and task 1 on a line. Means and spreads alone give neither."""
    torch.manual_seed(0)
    blobs, line = make_rows(2000, 0), make_rows(2000, 1)
    blobs.observations.mul_(0.2)[:, :2] += 2 * torch.randn(2000, 1).sign()
    line.observations[:, 1] = -line.observations[:, 0]
    line.observations[:, 4] = 0  # Padding.
    model = StateModel(make_learner().layout, width=48)
    model.learn(blobs, None, 800)
    model.learn(line, replace(blobs, observations=model.sample(0, 2000)), 700)
    first, second = model.sample(0, 1000), model.sample(1, 1000)
    assert (first[:, 0] * first[:, 1] > 1.5).float().mean() > 0.9
    assert 0.35 < (first[:, 0] > 0).float().mean() < 0.65
    assert torch.corrcoef(second[:, :2].T)[0, 1] < -0.95
    assert 0.8 < second[:, 2].std() < 1.2
    assert (second[:, 4] == 0).all()


def test_generative_replay_carries_no_rows_and_labels_with_the_previous_policy():
    learner, strategy = make_learner(), GenerativeReplay()
    for index in (0, 1):
        learn(learner, strategy, make_task(index))
        assert Checkpointer(learner, strategy).measure().rows == 0
    strategy.most_rows = 600
    (brief := deepcopy(strategy)).begin_task(make_task(2), learner)
    assert brief.generated.sizes == [80, 80]  # Ten updates rehearse 16 rows each.
    strategy.begin_task(make_task(2, steps=100), learner)
    rows = strategy.generated.rows
    assert strategy.generated.sizes == [300, 300]
    torch.testing.assert_close(rows.labels["actor"], learner.act(rows.observations, rows.task))
    torch.testing.assert_close(rows.labels["critic"], learner.groups()[0].output(rows))

from dataclasses import replace

import pytest
import torch

from cl_orl import Batch
from cl_orl.strategies.none import FineTune
from tests.helpers import learn, make_learner, make_rows, make_task


def test_bc_learns_the_behaviour():
    learner, unseen = make_learner("bc"), make_rows(200, seed=1)
    learn(learner, FineTune(), make_task(0, steps=1500, rows=4000))
    error = (learner.act(unseen.observations, 0) - unseen.actions).square().mean()
    assert error < 0.1 * unseen.actions.var()


@pytest.mark.parametrize(("terminal", "value"), [(0.0, 2.0), (1.0, 1.0)])
def test_the_critic_reaches_the_closed_form_value(terminal, value):
    learner, task = make_learner(gamma=0.5, tau=0.1, critic_learning_rate=3e-3), make_task(0, 800)
    data = replace(task.data, rewards=torch.ones(500), terminals=torch.full((500,), terminal))
    learn(learner, FineTune(), replace(task, data=data))
    assert float(learner.groups()[0].output(data).mean()) == pytest.approx(value, abs=0.1)


def test_td3_plus_bc_leaves_the_data_s_mean_action_by_the_closed_form_amount():
    # With Q = 8 + a_0 - a_1, the best action is (p, -p) where p = lambda = 2.5 / (8 + 2 p).
    actions = torch.rand(4000, 2, generator=torch.Generator().manual_seed(0)) * 2 - 1
    learner, task = make_learner(critic_learning_rate=3e-3), make_task(0, 2000, rows=4000)
    rewards = 8 + actions[:, 0] - actions[:, 1]
    data = replace(task.data, actions=actions, rewards=rewards, terminals=torch.ones(4000))
    learn(learner, FineTune(), replace(task, data=data))
    p = (84**0.5 - 8) / 4
    assert learner.act(data.observations, 0).mean(0).tolist() == pytest.approx([p, -p], abs=0.05)


def test_lambda_is_kept_apart_by_task():
    learner = make_learner()
    learner.critic.head_block(learner.critic.weights)[:, 0] *= 1000
    parts = [make_rows(8, task=0), make_rows(24, task=2)]
    apart = torch.cat([learner.actor_loss(part)[0] for part in parts])
    torch.testing.assert_close(learner.actor_loss(Batch.concatenate(parts))[0], apart)


@pytest.mark.parametrize("algo", ["iql", "cql"])
def test_a_gaussian_actor_drifts_by_its_kl_divergence(algo):
    learner, rows = make_learner(algo), make_rows(20, task=1)
    actor = learner.groups()[-1]
    before = actor.label(rows)
    learner.actor.weights.add_(0.05 * torch.randn_like(learner.actor.weights))
    old, new = (
        torch.distributions.Normal(x[:, :2], x[:, 2:].exp()) for x in (before, actor.label(rows))
    )
    expected = torch.distributions.kl_divergence(new, old).mean(1)
    torch.testing.assert_close(actor.drift(rows, before), expected)


@pytest.mark.parametrize("algo", ["iql", "cql", "combo", "mopo"])
def test_padded_actions_change_no_loss(algo, monkeypatch):
    """Nor does it matter to a row which other tasks share its batch."""
    monkeypatch.setattr(Batch, "noise", lambda rows, size: torch.full((len(rows), size), 0.5))
    monkeypatch.setattr(Batch, "uniform", lambda rows, size: torch.full((len(rows), size), 0.9))
    learner = make_learner(algo, layout={"sizes": ((5, 2), (5, 1), (5, 2))})
    rows = make_rows(20, task=1)
    rows.actions[:, 1] = 0
    mixed = Batch.concatenate([rows, make_rows(5)])
    before = [group.loss(rows) for group in learner.groups()]
    learner.actor.head_block(learner.actor.weights)[:, 1, 1::2] += 1  # the padded outputs
    for group, expected in zip(learner.groups(), before, strict=True):
        torch.testing.assert_close(group.loss(mixed)[:20], expected)
    seen = rows.observations.numpy()
    stock = torch.as_tensor(learner.to_d3rlpy(1).predict(seen))
    torch.testing.assert_close(stock, learner.act(rows.observations, 1)[:, :1])

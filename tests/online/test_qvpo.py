"""The parts of QVPO that only interaction uses, against PyTorch's Adam and the paper's formulas."""

from dataclasses import replace

import torch

from cl_orl.algos.common.critics import q_values
from cl_orl.algos.qvpo import OnlineConfig
from cl_orl.core.sampler import REMAINING
from tests.helpers import ACTIONS, make_learner, make_rows


def interacting(**settings):
    return make_learner("qvpo", n_timesteps=3, online=OnlineConfig(**settings)).interacting()


def test_refinement_is_adam_on_the_lower_critic():
    learner, rows = interacting(refine_steps=20), make_rows(16)
    start = rows.actions[:, None]
    actions = start.clone().requires_grad_()
    adam = torch.optim.Adam([actions], lr=0.03, eps=1e-5, maximize=True)
    for _ in range(20):
        adam.zero_grad()
        learner.scores(rows, actions).sum().backward()
        adam.step()
        actions.data.clamp_(-1, 1)
    refined = learner.refined(rows, start)
    torch.testing.assert_close(refined, actions.detach(), atol=1e-4, rtol=0)
    assert (learner.scores(rows, refined) > learner.scores(rows, start)).all()


def test_the_critics_back_up_the_target_actors_best_sample():
    learner, rows = interacting(n_target=5), make_rows(16)
    learner.actor.weights.add_(1.0)
    learner.critic.weights.add_(1.0)
    torch.manual_seed(0)
    samples = learner.generate(learner.target_actor, rows.successors(), 5)
    values = q_values(learner.target_critic, rows.next_observations, samples, 0)
    torch.manual_seed(0)
    torch.testing.assert_close(learner.next_values(rows), values.amin(0).amax(1))


def test_the_best_samples_are_imitated_by_their_advantage(monkeypatch):
    learner, seen = interacting(n_samples=4, n_chosen=2), {}
    rows = replace(make_rows(3), extras={REMAINING: torch.full((3,), 0.5)})
    values = torch.tensor([0.1, 0.9, 0.0, 0.6])
    samples = values[None, :, None].expand(3, 4, ACTIONS)

    def record(network, batch, actions, weights):
        seen.update(actions=actions[0], weights=weights[0])
        return weights.sum(1), {}

    monkeypatch.setattr(learner, "generate", lambda *_, **__: samples)
    monkeypatch.setattr(learner, "scores", lambda _, actions: actions[:, :, 0])
    monkeypatch.setattr(learner, "denoising_loss", record)
    learner.actor_loss(rows)
    torch.testing.assert_close(seen["actions"][:2, 0], torch.tensor([0.9, 0.6]))
    uniform = [0.5 * 0.02 * 0.5] * 10
    torch.testing.assert_close(seen["weights"], torch.tensor([0.5, 0.2, *uniform]) / 12)

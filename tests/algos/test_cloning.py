"""The settings that the `quick` presets add to the published learners, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import norm

from cl_orl import Strategy
from cl_orl.algos.common.cloning import cloning_error, slope_gain
from cl_orl.algos.dynamics.rollouts import IMAGINED
from tests.helpers import learn, make_learner, make_rows, make_task


@pytest.mark.parametrize("algo", ["bc", "td3_plus_bc", "iql"])
def test_overshoot_finds_the_policy_behind_clipped_actions(algo):
    mean, noise = 0.95, 0.4
    task = make_task(0, steps=400, count=1, rows=4000)
    actions = mean + noise * torch.randn(4000, 2, generator=torch.Generator().manual_seed(0))
    task = replace(task, data=replace(task.data, actions=actions.clamp(-1, 1)))
    own = {"bc": {"learning_rate": 0.01}, "td3_plus_bc": {"alpha": 0}, "iql": {"weight_temp": 0}}
    settings = own[algo] | {"batch_size": 128, "cosine_decay": True}
    settings |= {} if algo == "bc" else {"actor_learning_rate": 0.01}

    def learned(overshoot):
        learner = make_learner(algo, tasks=1, overshoot=overshoot, **settings)
        learn(learner, Strategy(), task)
        return float(learner.act(task.data.observations, 0).mean())

    clipped = norm(mean, noise).expect(lambda action: min(action, 1))
    assert learned(0.0) == pytest.approx(clipped, abs=0.02)
    assert learned(0.8) == pytest.approx(mean, abs=0.05)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e3, 0), (1e-3, -50)])
@pytest.mark.parametrize("noise", [0.05, 0.4])
def test_a_policy_leaves_the_data_in_proportion_to_its_variance(scale, offset, noise):
    alpha, learner, rows = 0.8, make_learner(tasks=1), make_rows(4000)
    draws = torch.randn(4000, 2, generator=torch.Generator().manual_seed(0))
    rows, action = replace(rows, actions=noise * (draws - draws.mean(0))), torch.zeros(2)
    for _ in range(60):
        actions = action.requires_grad_().expand(4000, 2)
        gains, _ = slope_gain(
            learner, lambda a: scale * (a[:, 0] - a[:, 1]) + offset, actions, rows
        )
        loss = (cloning_error(learner, actions, rows) - alpha * gains).mean()
        action = (action - 0.5 * torch.autograd.grad(loss, action)[0]).detach()

    def excess(shift):
        errors = (rows.actions - torch.tensor([shift, -shift])).square().mean(1).numpy()
        return alpha * np.minimum(errors, errors.mean()).mean() - shift

    shift = brentq(excess, 0, 0.5)
    assert shift == pytest.approx(alpha * noise**2 * (1 - 1 / np.e), rel=0.1)
    assert action.tolist() == pytest.approx([shift, -shift], rel=0.02)


def test_normalised_advantages_give_the_same_weights_for_any_size_of_value():
    learner, rows = make_learner("iql", normalise_advantages=True), make_rows(64)
    usual = learner.actor_loss(rows)[1]["advantage_weight"]
    for network in (learner.target_critic, learner.value):
        network.head_block(network.weights).mul_(100)
    torch.testing.assert_close(
        learner.actor_loss(rows)[1]["advantage_weight"], usual, atol=0, rtol=1e-3
    )
    assert usual.std() > 1


@pytest.mark.parametrize("algo", ["cql", "mopo"])
def test_the_cloning_weight_is_a_share_of_q_and_spares_imagined_rows(algo):
    imagined = (torch.arange(64) >= 32).float() * (algo == "mopo")

    def losses(weight):
        streams = ((64, torch.Generator().manual_seed(0)),)
        rows = replace(make_rows(64), streams=streams, extras={IMAGINED: imagined})
        return make_learner(algo, cloning_weight=weight).actor_loss(rows)

    plain, logged = losses(0.0)
    values = -plain - logged["temperature"].squeeze() * logged["entropy"].squeeze()
    added = (losses(0.5)[0] - plain).detach()
    assert added.mean() == pytest.approx(0.5 * float(values.detach().abs().mean()), rel=1e-3)
    assert torch.equal(added == 0, imagined == 1)


@pytest.mark.parametrize("algo", ["diffusion_bc", "diffusion_ql", "diffusion_dice", "qvpo", "fql"])
def test_a_generative_policy_acts_without_noise_at_a_temperature_of_zero(algo):
    states = make_rows(8).observations

    def spread(temperature):
        learner = make_learner(algo, temperature=temperature)
        return (learner.act(states, 0) - learner.act(states, 0)).abs().max()

    assert spread(0.0) < 1e-5 < spread(1.0)

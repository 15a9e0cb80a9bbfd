"""Trajectory diffusion, by what it learns of a system whose trajectories are known."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from cl_orl import Batch, Strategy, UsageError
from cl_orl.nets.unet import UNetConfig, _spans, _UNetPass
from cl_orl.training.devices import cpu_threads
from tests.helpers import ACTIONS, OBSERVATIONS, learn, make_learner, make_task

QUICK = {"unet": UNetConfig((32,), 1, 3), "prediction": "sample", "n_timesteps": 3}
QUICK |= {"actor_learning_rate": 5e-3, "cosine_decay": True, "first_step_weight": 3.0}


def walks(policy, steps):
    """Episodes of four steps. An action is added to the state. Its first entry is the reward."""
    states = [torch.randn(400, OBSERVATIONS, generator=torch.Generator().manual_seed(0))]
    actions = []
    for _ in range(4):
        actions.append(policy(states[-1]))
        states.append(states[-1] + nn.functional.pad(actions[-1], (0, OBSERVATIONS - ACTIONS)))
    now, taken, then = (torch.stack(x, 1).flatten(0, 1) for x in (states[:-1], actions, states[1:]))
    data = Batch(now, taken, taken[:, 0], then, torch.zeros(1600), 0)
    return replace(make_task(0, steps), data=data, episodes=torch.arange(1600) // 4)


def test_it_plans_the_data_s_actions_and_the_states_that_they_lead_to():
    learner = make_learner("diffuser", 1, **QUICK)
    task = walks(lambda states: -0.7 * states[:, 2:4].tanh(), 400)
    with cpu_threads(1):
        learn(learner, Strategy(), task)
    rows = task.data[::4]
    assert (learner.act(rows.observations, 0) - rows.actions).square().mean() < 0.02  # Of 0.2.
    planned = learner.plan(rows)[:, 1, :OBSERVATIONS]
    assert (planned - rows.next_observations).square().mean() < 0.05  # Of 1.


@pytest.mark.parametrize("sign", [1, -1])
def test_with_inverse_dynamics_it_follows_the_return_that_it_is_asked_for(sign):
    settings = {"inverse_dynamics": True, "target_quantile": 0.5 + 0.4 * sign}
    learner = make_learner("diffuser", 1, **QUICK, **settings)
    task = walks(lambda states: 0.6 * states.new_ones(2) * (-1) ** torch.arange(400)[:, None], 400)
    with cpu_threads(1):
        learn(learner, Strategy(), task)
    assert sign * learner.act(task.data.observations, 0).mean() > 0.3


def test_guidance_extrapolates_from_the_output_without_a_condition():
    def plan(scale):
        learner = make_learner("diffuser", n_timesteps=1, guidance_scale=scale)
        return learner.plan(Batch.of_states(torch.ones(3, OBSERVATIONS), 1, torch.Generator()))

    without, plain, guided = map(plan, (0.0, 1.0, 3.0))
    assert (plain - without).abs().max() > 1e-4
    torch.testing.assert_close(guided, without + 3 * (plain - without))


def test_its_convolution_and_its_normalisation_are_pytorch_s():
    x, layer = torch.randn(2, 6, 3), nn.Conv1d(3, 4, 5, padding=2)
    ours = _spans(x, 5) @ layer.weight.permute(2, 1, 0).flatten(0, 1) + layer.bias
    torch.testing.assert_close(ours, layer(x.mT).mT)
    x, gain, bias = torch.randn(2, 6, 16), *torch.randn(2, 1, 16)
    ours = _UNetPass.normalised(SimpleNamespace(blocks=iter([gain, bias])), x)
    torch.testing.assert_close(ours, nn.functional.group_norm(x.mT, 8, gain[0], bias[0]).mT)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 3}, "multiple of 2"),
        ({"unet": UNetConfig((12,))}, "multiples of 8"),
        ({"condition_dropout": 0.0}, "guidance_scale needs"),
    ],
)
def test_sizes_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        make_learner("diffuser", **settings)

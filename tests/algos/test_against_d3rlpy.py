"""From the same weights, batches and noise, the engine makes stock d3rlpy's updates."""

from dataclasses import replace

import pytest
import torch
from d3rlpy import TorchMiniBatch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, AdamWFactory, CosineAnnealingLRFactory, SGDFactory

from cl_orl import Batch
from cl_orl.randomness import derive_seed
from cl_orl.strategies.none import FineTune
from tests.helpers import ACTIONS, learn, make_learner, make_task, stock_weights, with_extras

FULL_SIZE = VectorEncoderFactory([256, 256])
COSINE = CosineAnnealingLRFactory(T_max=10)
CASES = {
    "td3_plus_bc": {"encoder": FULL_SIZE},
    "bc": {"algo": "bc", "encoder": FULL_SIZE},
    "single head": {"heads": "single"},
    "other settings": {
        "alpha": 0.7,
        "gamma": 0.5,
        "tau": 0.3,
        "n_critics": 3,
        "update_actor_interval": 3,
        "target_smoothing_sigma": 0.6,
        "target_smoothing_clip": 0.3,
        "actor_learning_rate": 1e-3,
        "actor_optim_factory": AdamWFactory(weight_decay=0.5, betas=(0.5, 0.9), amsgrad=True),
        "critic_optim_factory": AdamFactory(clip_grad_norm=0.1, weight_decay=0.1, eps=1e-3),
    },
    "layer norm": {"encoder": VectorEncoderFactory([32, 32], "swish", use_layer_norm=True)},
    "iql": {"algo": "iql", "encoder": FULL_SIZE},
    "iql, other settings": {
        "algo": "iql",
        "heads": "single",
        "expectile": 0.9,
        "weight_temp": 10.0,
        "max_weight": 1.5,
        "tau": 0.3,
        "n_critics": 3,
        "actor_optim_factory": AdamFactory(clip_grad_norm=0.1, eps=1e-3),
    },
    "cql": {"algo": "cql", "encoder": VectorEncoderFactory([64, 64]), "n_action_samples": 10},
    "cql, soft backup": {
        "algo": "cql",
        "soft_q_backup": True,
        "initial_temperature": 3.0,
        "initial_alpha": 0.05,
        "alpha_threshold": 1.0,
        "alpha_learning_rate": 0.03,
        "temp_learning_rate": 0.03,
    },
    "cql, max backup": {"algo": "cql", "max_q_backup": True, "conservative_weight": 0.1},
    "d3rlpy:ReBRAC": {"algo": "d3rlpy:ReBRAC", "heads": "single"},
    "d3rlpy:SAC": {"algo": "d3rlpy:SAC", "heads": "single"},
    "d3rlpy:BCQ, with a scheduler": {
        "algo": "d3rlpy:BCQ",
        "heads": "single",
        "rl_start_step": 5,
        "critic_optim_factory": SGDFactory(momentum=0.9, lr_scheduler_factory=COSINE),
    },
}


def noise_in_d3rlpy_s_order(batch, size, drawn=Batch.noise):
    """For several actions a state, d3rlpy draws [count, rows, size] and cl-orl [rows, count...]."""
    numbers = drawn(batch, size)
    return numbers.view(-1, len(batch), ACTIONS).transpose(0, 1).reshape(numbers.shape)


def stock_batch(rows):
    rewards, terminals = rows.rewards[:, None], rows.terminals[:, None]
    return TorchMiniBatch(
        observations=rows.observations,
        actions=rows.actions,
        rewards=rewards,
        next_observations=rows.next_observations,
        next_actions=rows.extras.get("next_actions", rows.actions),
        returns_to_go=rewards,
        terminals=terminals,
        intervals=torch.ones_like(rewards),
        device="cpu",
    )


@pytest.mark.parametrize("case", CASES)
def test_twenty_updates_match(case, monkeypatch):
    monkeypatch.setattr(Batch, "noise", noise_in_d3rlpy_s_order)
    learner, task = make_learner(**CASES[case]), make_task(index=1, steps=20)
    learner.config = replace(learner.config, batch_size=256)
    task = with_extras(task, learner)
    stock = learner.to_d3rlpy(1)
    initial = stock_weights(stock)

    learn(learner, FineTune(), task)
    # d3rlpy draws its noise from the global generator: give that the engine's stream.
    torch.manual_seed(derive_seed(learner.layout.seed, "rows", 1, 0))
    for step in range(20):
        stock.impl.update(stock_batch(task.data.sample(256)), step)

    ours, theirs = stock_weights(learner.to_d3rlpy(1)), stock_weights(stock)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    for name, start in initial.items():
        moved = (theirs[name] - start).norm()
        assert (ours[name] - theirs[name]).norm() < 0.02 * moved, name

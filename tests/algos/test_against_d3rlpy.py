"""From the same weights, batches and noise, the engine makes stock d3rlpy's updates."""

from dataclasses import replace

import pytest
import torch
from d3rlpy import TorchMiniBatch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, AdamWFactory

from cl_orl.engine.stage import Stage
from cl_orl.randomness import derive_seed
from cl_orl.strategies.none import FineTune
from tests.helpers import make_learner, make_task

FULL_SIZE = VectorEncoderFactory([256, 256])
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
}


def weights_of(algo):
    modules = algo.impl.modules.get_torch_modules()
    return {
        f"{name}.{key}": value.clone()
        for name, module in modules.items()
        for key, value in module.state_dict().items()
    }


def stock_batch(rows):
    rewards, terminals = rows.rewards[:, None], rows.terminals[:, None]
    return TorchMiniBatch(
        observations=rows.observations,
        actions=rows.actions,
        rewards=rewards,
        next_observations=rows.next_observations,
        next_actions=rows.actions,
        returns_to_go=rewards,
        terminals=terminals,
        intervals=torch.ones_like(rewards),
        device="cpu",
    )


@pytest.mark.parametrize("case", CASES)
def test_twenty_updates_match(case):
    learner, task = make_learner(**CASES[case]), make_task(index=1, steps=20)
    learner.config = replace(learner.config, batch_size=256)
    stock = learner.to_d3rlpy(1)
    initial = weights_of(stock)

    Stage(learner, FineTune(), task).train_block(0, lambda count: None)
    # d3rlpy draws its noise from the global generator: give that the engine's stream.
    torch.manual_seed(derive_seed(learner.layout.seed, "rows", 1, 0))
    for step in range(20):
        stock.impl.update(stock_batch(task.data.sample(256)), step)

    ours, theirs = weights_of(learner.to_d3rlpy(1)), weights_of(stock)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    for name, start in initial.items():
        moved = (theirs[name] - start).norm()
        assert (ours[name] - theirs[name]).norm() < 0.02 * moved, name

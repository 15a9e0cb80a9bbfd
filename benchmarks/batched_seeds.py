"""TD3+BC for several seeds in one captured step, as members of larger ensembles.

A sweep instead gives each run a stream and graphs of its own, so that any strategy can share a GPU.
This is what the other way could gain at best: it has no strategy, no diagnostics and no checks.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from d3rlpy.algos import TD3PlusBCConfig
from torch import Tensor

from cl_orl import Group, Network, TargetLink
from cl_orl.core.optimiser import Optimiser
from cl_orl.nets.layout import Layout
from cl_orl.nets.parameters import flat_gradients
from cl_orl.training.capture.repeater import Repeater

CONFIG = TD3PlusBCConfig(alpha=1.0)
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals")


class BatchedSeeds:
    """Seed k has actor k, and the critics k and `seeds` + k. Tensors are [seeds, rows, ...]."""

    def __init__(self, arrays: Mapping[str, np.ndarray], seeds: int, device: torch.device) -> None:
        self.seeds, self.device = seeds, device
        self.data = [torch.tensor(arrays[k], dtype=torch.float32, device=device) for k in COLUMNS]
        states, actions = (column.shape[1] for column in self.data[:2])
        layout, encoder = Layout(states, actions, 1, "single", device), CONFIG.actor_encoder_factory
        self.actor = Network(encoder, states, actions, layout, seeds)
        self.critic = Network(encoder, states + actions, 1, layout, 2 * seeds)
        self.links = [TargetLink(x.copy(), x, CONFIG.tau) for x in (self.actor, self.critic)]
        self.optimisers = {
            network: Optimiser(Group("", network, torch.mean), one_task_only=True)
            for network in (self.actor, self.critic)
        }

    def period(self) -> Tensor:
        """Two updates, of which the first also trains the actors."""
        observations, actions = self.train_critics()

        def loss() -> Tensor:
            own = self.actor(observations, 0).tanh()
            values = self.critic(torch.cat([observations, own], 2), 0, self.seeds)
            weight = CONFIG.alpha / values.detach().abs().mean(1, keepdim=True)
            return ((own - actions).square() - weight * values).mean((1, 2))

        losses = self.descend(self.actor, loss)
        for link in self.links:
            link.move()
        self.train_critics()
        return losses

    def train_critics(self) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self.data[0]), (self.seeds, CONFIG.batch_size), device=self.device)
        observations, actions, rewards, successors, terminals = (x[rows] for x in self.data)
        target_actor, target_critic = (link.target for link in self.links)
        noise, limit = torch.randn_like(actions), CONFIG.target_smoothing_clip
        noise = (CONFIG.target_smoothing_sigma * noise).clamp(-limit, limit)
        following = (target_actor(successors, 0).tanh() + noise).clamp(-1, 1)
        next_values = self.q_values(target_critic, successors, following).amin(0)
        targets = rewards + CONFIG.gamma * (1 - terminals) * next_values
        self.descend(
            self.critic,
            lambda: (self.q_values(self.critic, observations, actions) - targets).square().mean(2),
        )
        return observations, actions

    def q_values(self, critic: Network, observations: Tensor, actions: Tensor) -> Tensor:
        inputs = torch.cat([observations, actions], 2).repeat(2, 1, 1)
        return critic(inputs, 0).view(2, self.seeds, -1)

    def descend(self, network: Network, loss: Callable[[], Tensor]) -> Tensor:
        with torch.enable_grad(), network.trainable():
            (gradient,) = flat_gradients((losses := loss()).sum(), [network])
        self.optimisers[network].step(gradient)
        return losses.detach()


def updates(
    arrays: Mapping[str, np.ndarray], count: int, seeds: int, device: torch.device
) -> Callable[[], int]:
    """Work of `count` updates for each seed."""
    learner, repeater = BatchedSeeds(arrays, seeds, device), Repeater("Updates", device)

    def work() -> int:
        losses = [repeater.run("period", learner.period) for _ in range(count // 2)]
        assert torch.cat(losses).isfinite().all()
        return count * seeds

    return work

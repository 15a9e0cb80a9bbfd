"""Proximal policy optimisation (Schulman et al., 2017) on a batched environment."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.behaviour import GaussianBehaviour
from cl_orl.envs.rollouts import Moment

EPISODES = 64  # running side by side
SEGMENT = 64  # steps of each between two updates
EPOCHS = 8
MINIBATCH = 512
GAE_LAMBDA = 0.95
CLIP = 0.2


class Recipe(NamedTuple):
    steps: int
    width: int = 64
    learning_rate: float = 1e-3
    gamma: float = 0.99
    log_noise: float = -0.5
    """The initial log standard deviation of each action."""


class Moments:
    """The mean and standard deviation of everything seen so far."""

    def __init__(self) -> None:
        self.count, self.total, self.squares = 0, np.zeros(1), np.zeros(1)

    def add(self, rows: Array) -> None:
        self.count += len(rows)
        self.total = self.total + rows.sum(0, dtype=np.float64)
        self.squares = self.squares + np.square(rows, dtype=np.float64).sum(0)

    @property
    def mean(self) -> Array:
        return self.total / self.count

    @property
    def std(self) -> Array:
        return np.sqrt(np.maximum(self.squares / self.count - self.mean**2, 0) + 1e-4)

    def standardise(self, rows: Array) -> Tensor:
        return torch.from_numpy((rows - self.mean) / self.std).float()


class Segment(NamedTuple):
    """Experience, shaped [time, episode, ...]."""

    inputs: Array
    actions: Array
    rewards: Array
    next_inputs: Array
    terminals: Array
    ends: Array


def tanh_network(inputs: int, width: int, outputs: int, last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Agent(nn.Module):
    def __init__(self, inputs: Array, action_size: int, recipe: Recipe) -> None:
        super().__init__()
        self.actor = tanh_network(inputs.shape[1], recipe.width, action_size, last_gain=0.01)
        self.critic = tanh_network(inputs.shape[1], recipe.width, 1, last_gain=1.0)
        self.log_noise = nn.Parameter(torch.full((action_size,), recipe.log_noise))
        self.gamma = recipe.gamma
        self.inputs, self.returns = Moments(), Moments()
        self.inputs.add(inputs)
        self.returns.add(np.array([-1.0, 1.0]))
        self.optimiser = torch.optim.Adam(self.parameters(), eps=1e-5, fused=True)

    def behaviour(self) -> GaussianBehaviour:
        """A frozen copy of the actor, with the input scaling folded into its first layer."""
        layers = [
            (layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy().copy())
            for layer in self.actor
            if isinstance(layer, nn.Linear)
        ]
        weight = layers[0][0] / self.inputs.std[:, None]
        layers[0] = (weight, layers[0][1] - self.inputs.mean @ weight)
        return GaussianBehaviour(layers, self.log_noise.detach().exp().numpy())

    def log_probability(self, inputs: Tensor, actions: Tensor) -> Tensor:
        deviation = (actions - self.actor(inputs)) / self.log_noise.exp()
        return (-0.5 * deviation.square() - self.log_noise).sum(-1)

    @torch.no_grad()
    def value(self, inputs: Array) -> Array:
        scaled = self.critic(self.inputs.standardise(inputs)).squeeze(-1).numpy()
        return scaled * self.returns.std + self.returns.mean

    def advantages(self, segment: Segment) -> Array:
        """Generalised advantage estimates. A time limit bootstraps; a terminal does not."""
        future = self.gamma * ~segment.terminals * self.value(segment.next_inputs)
        advantages = segment.rewards + future - self.value(segment.inputs)
        for t in reversed(range(SEGMENT - 1)):
            advantages[t] += self.gamma * GAE_LAMBDA * ~segment.ends[t] * advantages[t + 1]
        return advantages

    def improve(self, segment: Segment, learning_rate: float) -> None:
        estimates = self.advantages(segment)
        returns = (estimates + self.value(segment.inputs)).ravel()
        self.returns.add(returns)
        targets = self.returns.standardise(returns)
        advantages = torch.from_numpy((estimates - estimates.mean()) / estimates.std())
        advantages = advantages.float().flatten()
        inputs = self.inputs.standardise(segment.inputs).flatten(0, 1)
        actions = torch.from_numpy(segment.actions).flatten(0, 1)
        before = self.log_probability(inputs, actions).detach()
        self.optimiser.param_groups[0]["lr"] = learning_rate
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(inputs)).split(MINIBATCH):
                ratio = (self.log_probability(inputs[rows], actions[rows]) - before[rows]).exp()
                gain = torch.minimum(
                    ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows]
                )
                error = self.critic(inputs[rows]).squeeze(-1) - targets[rows]
                self.optimiser.zero_grad()
                (0.5 * error.square() - gain).mean().backward()
                nn.utils.clip_grad_norm_(self.parameters(), 1.0, foreach=True)
                self.optimiser.step()
        self.inputs.add(segment.inputs.reshape(len(inputs), -1))


def train(env: Environment, recipe: Recipe, seed: int) -> Iterator[tuple[GaussianBehaviour, float]]:
    """Yield the policy after each update, and the mean return of recent episodes."""
    torch.manual_seed(seed)
    stream = np.random.default_rng(seed)

    def inputs_of(states: Array) -> Array:
        return env.behaviour_inputs(env.observe(states))

    states = env.reset([stream] * EPISODES)
    # Staggered clocks put every phase of an episode into every segment.
    clocks = stream.integers(env.horizon, size=EPISODES)
    agent = Agent(inputs_of(states), env.action_size, recipe)
    updates = recipe.steps // (EPISODES * SEGMENT)
    running, recent = np.zeros(EPISODES), deque([0.0], maxlen=EPISODES)
    for update in range(updates):
        policy = agent.behaviour().policy(env, stream)
        experience = []
        for _ in range(SEGMENT):
            observations = env.observe(states)
            actions = policy(Moment(observations, states, np.arange(EPISODES), np.zeros(EPISODES)))
            states, rewards, terminals = env.step(states, actions.clip(-1.0, 1.0))
            clocks += 1
            running += rewards
            ends = terminals | (clocks >= env.horizon)
            inputs = env.behaviour_inputs(observations)
            experience.append((inputs, actions, rewards, inputs_of(states), terminals, ends))
            if ends.any():
                recent.extend(running[ends])
                running[ends] = 0.0
                states[ends], clocks[ends] = env.reset([stream] * ends.sum()), 0
        segment = Segment(*map(np.stack, zip(*experience, strict=True)))
        agent.improve(segment, recipe.learning_rate * (1 - update / updates))
        yield agent.behaviour(), float(np.mean(recent))

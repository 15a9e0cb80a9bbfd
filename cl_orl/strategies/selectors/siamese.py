"""Covering a learned space in which states that behave alike lie close."""

from typing import Any

import torch
from d3rlpy.models import VectorEncoderFactory
from pydantic import PositiveInt
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.core.optimiser import descend
from cl_orl.nets.layout import Layout
from cl_orl.nets.network import Network
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector
from cl_orl.strategies.selectors.farthest import farthest_points

_SAMPLES, _BATCH, _SIZE, _LEARNING_RATE, _TAU = 50_000, 256, 32, 1e-3, 0.05
_POLICY = "policy"


class Siamese(Selector):
    """Learns `Embeddings` after the task, then keeps rows that are far apart in psi."""

    steps: PositiveInt = 2000
    """How many updates the embeddings get, but never more than the task had."""
    width: PositiveInt = 128
    """The width of their two hidden layers."""

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        rows = task.data.subset(_SAMPLES)
        rows.labels[_POLICY] = learner.act(rows.observations, task.index)
        embeddings = Embeddings(learner.layout, self.width, learner.config.gamma)
        embeddings.learn(rows, min(self.steps, task.steps))
        return farthest_points(embeddings.psi(task.data.observations, 0)[0], budget)


class Embeddings:
    """Two networks, phi(s, a) and psi(s), whose outputs are close for rows that behave alike.

    Distances in each regress on targets from a slowly averaged copy of the other.

    Args:
        layout: The learner's, which gives the sizes of states and actions.
        width: The width of their two hidden layers.
        gamma: The discount of the distance between next states.
    """

    def __init__(self, layout: Layout, width: int, gamma: float) -> None:
        states, actions = layout.observation_size, layout.action_size
        own = Layout(states, actions, 1, "single", layout.device)
        encoder, self._gamma = VectorEncoderFactory([width, width]), gamma
        self.phi = Network(encoder, states + actions, _SIZE, own)
        self.psi = Network(encoder, states, _SIZE, own)
        self.phi_bar, self.psi_bar = self.phi.copy(), self.psi.copy()

    def phi_loss(self, rows: Batch) -> Tensor:
        """The target is |r1 - r2| + ||pi(s1) - pi(s2)|| + gamma ||psibar(s1') - psibar(s2')||."""
        onwards = self._gamma * _gaps(self.psi_bar(rows.next_observations, 0)[0])
        target = _gaps(rows.rewards[:, None]) + _gaps(rows.labels[_POLICY]) + onwards
        pairs = torch.cat([rows.observations, rows.actions], dim=1)
        return (_gaps(self.phi(pairs, 0)[0]) - target).square()

    def psi_loss(self, rows: Batch) -> Tensor:
        """The target is ||phibar(s1, pi(s1)) - phibar(s2, pi(s2))||."""
        pairs = torch.cat([rows.observations, rows.labels[_POLICY]], dim=1)
        target = _gaps(self.phi_bar(pairs, 0)[0])
        return (_gaps(self.psi(rows.observations, 0)[0]) - target).square()

    def learn(self, rows: Batch, steps: int) -> None:
        def draw() -> Batch:
            self.phi_bar.weights.lerp_(self.phi.weights, _TAU)
            self.psi_bar.weights.lerp_(self.psi.weights, _TAU)
            return rows.sample(_BATCH)

        parts = (("phi", self.phi, self.phi_loss), ("psi", self.psi, self.psi_loss))
        groups = [Group(name, net, loss, loss, _LEARNING_RATE) for name, net, loss in parts]
        descend(groups, draw, steps)


def _gaps(values: Tensor) -> Tensor:
    """Each row's distance from its partner in the other half of the batch."""
    gaps: Tensor = (values - values.roll(len(values) // 2, 0)).norm(dim=1)
    return gaps

"""Policy subspaces, as in Kobanda et al., "Hierarchical Subspaces of Policies" (HiSPO), 2024."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cl_orl.core.field_types import Count, Positive
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.nets.modules import as_network
from cl_orl.strategies.base.anchors import Mixture, read_own, write_own
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.labels import policy_groups
from cl_orl.strategies.base.penalty import NO_ROWS
from cl_orl.strategies.base.reuse import COMPARED_ROWS, actions_of, imitation_loss
from cl_orl.strategies.base.task import Task


class Subspace(Strategy):
    """Each task's policy has the weights sum_i alpha_i theta_i, for shares alpha of anchors theta.

    A task adds an anchor, and trains only that and its shares. If some mixture of the old anchors
    then acts as the new policy does, the task takes that mixture and the new anchor is dropped.
    """

    capturable = True
    grows_on_demand = True
    first_task = "plain"
    needs_task_label = True
    unused = (*NO_ROWS, "replay_alpha")
    presets = {"paper": {"candidates": 512}}
    search_space = {"threshold": "within:10", "diversity": "within:10", "share_rate": "within:10"}
    threshold: NonNegativeFloat = 0.05
    """The old anchors will do if a mixture's `imitation_loss` is below this."""
    candidates: Count = 16
    """The random mixtures of the old anchors that are tried, beside the earlier tasks' own."""
    diversity: NonNegativeFloat = 0.1
    """The weight of the mean squared cosine between the new anchor and the old ones."""
    share_rate: Positive = 0.01
    """The learning rate of the shares' parameters."""

    def __init__(self) -> None:
        self.anchors: dict[str, Tensor] = {}
        """For each group, [anchors, weights]. An anchor has the shared layers and one head."""
        self.shares: list[dict[str, Tensor]] = []
        """Each finished task's alpha, for as many of the anchors as there were."""
        self.mixtures: dict[str, Mixture] = {}

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        for group in policy_groups(learner) if self.anchors else []:
            old = self.anchors[group.name]
            self.anchors[group.name] = anchors = torch.cat([old, old.mean(0, keepdim=True)])
            self.mixtures[group.name] = mixture = Mixture(anchors)
            write_own(group.network, group.network.weights, task.index, mixture.weights())
        if self.mixtures:
            learner.load(learner.snapshot())  # So that target networks start there too.

    def groups(self, learner: Learner[Any]) -> list[Group]:
        groups = []
        for group in policy_groups(learner) if self.mixtures else []:
            own, name = self.mixtures[group.name], f"{group.name} shares"
            shares = Group(name, as_network(own), own.loss, learning_rate=self.share_rate)
            groups.append(replace(shares, period=group.period, phase=group.phase))
        return groups

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        if group.name in self.mixtures:
            own = read_own(group.network, gradient, update.task.index)
            of_anchor = self.mixtures[group.name].anchor_gradient(own, self.diversity)
            write_own(group.network, gradient, update.task.index, of_anchor)

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        # The optimiser has moved the network by what was meant for the new anchor.
        if (mixture := self.mixtures.get(group.name)) is not None:
            network, task = group.network, update.task.index
            mixture.anchors[-1] += read_own(network, network.weights - before, task)
            mixture.noise.normal_()
            write_own(network, network.weights, task, mixture.weights())

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        if not self.anchors:
            networks = {group.name: group.network for group in policy_groups(learner)}
            self.anchors = {k: read_own(x, x.weights, 0)[None] for k, x in networks.items()}
            self.shares = [{name: own.new_ones(1) for name, own in self.anchors.items()}]
            return
        learned = {name: own.shares(noisy=False).detach() for name, own in self.mixtures.items()}
        rows, self.mixtures = task.data.subset(COMPARED_ROWS), {}

        def actions(shares: dict[str, Tensor]) -> Tensor:
            return actions_of(self._mixed(shares, task.index, learner), rows, task.index)

        old = len(next(iter(learned.values()))) - 1
        draws = rows.rewards.new_empty(self.candidates if old > 1 else 0, old).exponential_()
        tried = self.shares + [dict.fromkeys(learned, draw / draw.sum()) for draw in draws]
        wanted = actions(learned)
        loss, best = min((imitation_loss(actions(x), wanted), i) for i, x in enumerate(tried))
        if loss < self.threshold:
            self.anchors = {name: own[:-1].clone() for name, own in self.anchors.items()}
        self.shares.append(tried[best] if loss < self.threshold else learned)

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any]:
        is_finished = index < len(self.shares)
        return self._mixed(self.shares[index], index, learner) if is_finished else learner

    def _mixed(self, shares: dict[str, Tensor], task: int, learner: Learner[Any]) -> Learner[Any]:
        """A copy of the learner, which has this mixture of the anchors on this task."""
        twin = learner.copy()
        for group in policy_groups(twin):
            own = shares[group.name]
            weights = own @ self.anchors[group.name][: len(own)]
            write_own(group.network, group.network.weights, task, weights)
        return twin

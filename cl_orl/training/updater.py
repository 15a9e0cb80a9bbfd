"""One update: the learner's losses and the strategy's hooks, around the optimisers.

It is shaped for CUDA graphs: shapes are fixed within a task, state changes in place, and
nothing is read back to the host.
"""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group, TargetLink
from cl_orl.core.learner import Learner, sharing_results
from cl_orl.core.optimiser import Optimiser
from cl_orl.errors import UsageError
from cl_orl.nets.modules import ModuleWeights, as_network
from cl_orl.nets.parameters import flat_gradients
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.task import Task
from cl_orl.training.capture.recording import refuse
from cl_orl.training.hooks import Hooks
from cl_orl.training.measurements import Measured, Measurements

_LONGEST_PERIOD = 10


class Due(NamedTuple):
    """The groups and targets that this step updates. It is the key of the graph cache."""

    groups: tuple[Group, ...]
    warming: tuple[Group, ...]
    """Those of `groups` in which only the new head moves."""
    links: tuple[TargetLink, ...]


class _WatchedUpdate(Update):
    """An update that cannot be recorded once a hook has read its `step`."""

    def __getattribute__(self, name: str) -> Any:
        if name == "step":
            refuse("a hook reads `update.step`, and a recording would freeze it")
        return super().__getattribute__(name)


class Updater:
    """Trains on one task. Its optimisers are new, since the last task's moments do not apply.

    Args:
        span: Which of the task's updates it makes: by default, all.
    """

    def __init__(
        self, learner: Learner[Any], strategy: Strategy, task: Task, span: range | None = None
    ) -> None:
        self.learner, self.task, self.span = learner, task, span or range(task.steps)
        self.hooks = Hooks(strategy, learner)
        self._learners_own = learner.groups()
        self.groups = self._learners_own + self.hooks.own_groups
        self.phases = {} if learner.is_interacting else learner.phases(len(self.span))
        changers = ("groups", "extend_batch", "add_loss", "change_gradient")
        plain = not any(map(self.hooks.overrides, changers))
        self.optimisers = {
            group: Optimiser(
                group, one_task_only=plain, steps=len(self._turns(group)), tasks=task.index + 1
            )
            for group in self.groups
            if self._optimises(group)
        }
        self._links = learner.target_links()
        self._group_turns = [(group, self._turns(group)) for group in self.optimisers]
        self._link_turns = [(link, self._turns(link, link.start)) for link in self._links]
        self._adapter_optimisers = {
            group: Optimiser(own, one_task_only=True, steps=len(self._turns(group)))
            for group in self._learners_own
            if (own := _adapter_group(group))
        }
        self._adapter_links = {
            link: TargetLink(as_network(target), as_network(source), link.rate)
            for link in self._links
            if _is_trainable(target := link.target.adapter)
            and _is_trainable(source := link.source.adapter)
        }
        self.trained = self.groups + [x.group for x in self._adapter_optimisers.values()]
        """`groups`, and a group for each adapter."""
        _check_networks(learner, self.trained)
        self.other_losses: dict[str, float] = {}
        """The latest losses of whatever trains itself, rather than through `optimisers`."""

    @property
    def period(self) -> int:
        """After so many updates the same groups and links are due again. 1 if that takes long."""
        period = math.lcm(*(g.period for g in self.optimisers), *(x.period for x in self._links))
        return period if period <= _LONGEST_PERIOD else 1

    def due(self, step: int) -> Due:
        groups = [group for group, turns in self._group_turns if step in turns]
        warm_up = self.task.begin_steps if self.task.index > 0 and self.span.start == 0 else 0
        warming = [
            g
            for g in groups
            if warm_up and step < self._turns(g).start + warm_up and g.network.heads > 1
        ]
        links = [link for link, turns in self._link_turns if step in turns]
        return Due(tuple(groups), tuple(warming), tuple(links))

    def update(self, step: int, batch: Batch) -> Measurements:
        """Make update number `step` on these rows of the task."""
        update = _WatchedUpdate(self.task, self.learner, step, batch)
        losses = self._apply(step, update, self.hooks.rehearsed_rows(update))
        names = [Measured(step, group.name, is_loss=True) for group in self.due(step).groups]
        names += [Measured(step, name, is_loss=False) for name, _ in update.logged]
        return list(zip(names, [*losses, *(value for _, value in update.logged)], strict=True))

    @staticmethod
    def restart_critics(learner: Learner[Any]) -> None:
        """Give the critics, and their targets, new random weights."""
        critics = [group.network for group in learner.groups() if group.role == "critic"]
        for critic in critics:
            critic.reinitialise()
        for link in learner.target_links():
            if link.source in critics:
                link.target.weights.copy_(link.source.weights)

    def state(self) -> dict[str, Tensor]:
        """What a run that stops within the task has to save."""
        state = {
            f"adam.{optimiser.group.name}.{name}": tensor
            for optimiser in self.every_optimiser()
            for name, tensor in optimiser.state.items()
        }
        targets = (link.target.weights for link in self._adapter_links.values())
        return state | {f"target adapter.{i}": weights for i, weights in enumerate(targets)}

    def every_optimiser(self) -> list[Optimiser]:
        return [*self.optimisers.values(), *self._adapter_optimisers.values()]

    def added_tensors(self) -> list[Tensor]:
        """What is held only to train the strategy's own groups and adapters."""
        own = [x for x in self.every_optimiser() if x.group not in self._learners_own]
        tensors = [t for x in own for t in (x.group.network.weights, *x.state.values())]
        return tensors + [link.target.weights for link in self._adapter_links.values()]

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in Updater.state(self).items():
            tensor.copy_(saved[name])

    def _optimises(self, group: Group) -> bool:
        return True

    def _turns(self, part: Group | TargetLink, start: int = 0) -> range:
        if part.phase is None or self.learner.is_interacting:
            return self.span[start :: part.period]
        return self.phases[part.phase][start :: part.period]

    def _apply(self, step: int, update: Update, rehearsed: Batch | None) -> list[Tensor]:
        if rehearsed is not None:
            # Given `step`, `replace` does not read it.
            update = replace(update, step=step, batch=update.batch.extended(rehearsed))
        due, shared = self.due(step), dict[str, Any]()
        losses = [self._train(update, group, group in due.warming, shared) for group in due.groups]
        for link in (*due.links, *filter(None, map(self._adapter_links.get, due.links))):
            link.move()
        return losses

    def _train(self, update: Update, group: Group, warming: bool, shared: dict[str, Any]) -> Tensor:
        of_adapter = self._adapter_optimisers.get(group)
        networks = [group.network, *([of_adapter.group.network] if of_adapter else [])]
        with torch.enable_grad(), group.network.trainable(), networks[-1].trainable():
            # A strategy's loss may ask the learner about other rows, which must not be shared.
            is_learners = group in self._learners_own
            with sharing_results(self.learner, shared) if is_learners else nullcontext():
                losses, diagnostics = group.loss_and_diagnostics(update.batch)
            loss = update.batch.average(losses)
            if (added := self.hooks.added_loss(update, group)) is not None:
                loss = loss + added
            gradient, *adapters = flat_gradients(loss, networks)
        for name, value in diagnostics.items():
            update.log(name, value)
        before = self.hooks.before_step(update, group, gradient)
        if warming:
            self.optimisers[group].step_head(gradient, self.task.index)
        else:
            self.optimisers[group].step(gradient)
        if of_adapter:
            of_adapter.step(*adapters)
        self.hooks.after_step(update, group, before)
        return loss.detach()


def _is_trainable(adapter: nn.Module | None) -> TypeGuard[nn.Module]:
    return adapter is not None and any(x.requires_grad for x in adapter.parameters())


def _adapter_group(group: Group) -> Group | None:
    """The group of its network's adapter, which has the same optimiser and schedule."""
    if not _is_trainable(adapter := group.network.adapter):
        return None
    name = f"{group.name} adapter"
    return replace(group, name=name, network=as_network(adapter), weight_decay=None)


def _check_networks(learner: Learner[Any], groups: list[Group]) -> None:
    """Refuse a network that would be trained and then lost."""
    saved = list(learner.networks.values())
    for group in learner.groups():
        if group.network not in saved:
            raise UsageError(
                f"{type(learner).__name__} trains {group.name}, but keeps that network where it "
                "would not be saved. Make it an attribute, or put it in a list or a dictionary."
            )
    for group in groups:
        network = group.network
        if network.weights.device != saved[0].weights.device:
            raise UsageError(f"Move the module of {group.name} `.to(learner.layout.device)`.")
        if isinstance(network, ModuleWeights) and not network.is_bound():
            raise UsageError(
                f"The module of {group.name} shares parameters with another group's. Give each "
                "parameter to one group."
            )

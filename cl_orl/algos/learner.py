"""The contract between a learner and the engine.

A learner declares networks, per-row losses and target links. It never calls `backward` or
an optimiser: the engine does, with the strategy's hooks around it.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, TypeVar

import torch
from d3rlpy.algos import QLearningAlgoBase
from d3rlpy.base import LearnableConfig
from d3rlpy.optimizers import AdamFactory, OptimizerFactory
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from cl_orl.algos.batch import Batch
from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.network import Network
from cl_orl.randomness import seeded

Config = TypeVar("Config", bound=LearnableConfig)
SomeLearner = TypeVar("SomeLearner", bound="Learner[Any]")
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Group:
    """A network that the engine trains: by which loss, how often and with which optimiser."""

    name: str
    network: Network
    loss: Callable[[Batch], Tensor]
    """One loss per row: [rows]."""
    output: Callable[[Batch], Tensor]
    """What the network computes for these rows, for strategies that distil: [rows, size]."""
    learning_rate: float
    optimiser: OptimizerFactory = field(default_factory=AdamFactory)
    """d3rlpy's `AdamFactory` or `AdamWFactory`."""
    period: int = 1
    """It is trained in updates 0, period, 2 * period... of each task."""

    def gradient(self, batch: Batch) -> Tensor:
        """The flat gradient of the mean loss on these rows. Nothing is changed."""
        with torch.enable_grad(), self.network.trainable() as weights:
            return torch.autograd.grad(batch.average(self.loss(batch)), weights)[0]


@dataclass(frozen=True, eq=False)
class TargetLink:
    """Every `period` updates, `target` moves this `rate` of the way to `source`."""

    target: Network
    source: Network
    rate: float
    period: int = 1


class Learner(ABC, Generic[Config]):
    """An offline RL algorithm for a sequence of tasks. Its networks are its only state."""

    config_class: ClassVar[type[LearnableConfig]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """For each preset, `steps` and any other setting, by its `--set` key."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The config's fields that this learner does not read, and that therefore cannot be set."""
    capturable: ClassVar[bool] = True
    """As `Strategy.capturable`, for the losses."""

    def __init__(self, config: Config, layout: Layout) -> None:
        self.config, self.layout = config, layout
        sizes = torch.tensor([layout.size_of(task)[1] for task in range(layout.tasks)])
        real = torch.arange(layout.action_size) < sizes[:, None]
        self._real_actions = None if real.all() else real.float().to(layout.device)
        with seeded(_CPU, layout.seed, "initial weights"):
            self.build()

    @abstractmethod
    def build(self) -> None:
        """Create the networks, as attributes."""

    @abstractmethod
    def groups(self) -> list[Group]:
        """What is trained, in the order of one update."""

    def target_links(self) -> list[TargetLink]:
        return []

    @abstractmethod
    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        """The policy's actions for normalised observations. One that samples uses `stream`."""

    @abstractmethod
    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        """Pair each network with its members' modules in the stock algorithm's `impl.modules`."""

    def masked(self, actions: Tensor, task: Tasks | Tensor) -> Tensor:
        """These actions, with zeros where a task with fewer of them is padded."""
        if self._real_actions is None:
            return actions
        return actions * self._real_actions[task.indices if isinstance(task, MixedTasks) else task]

    def action_error(self, actions: Tensor, batch: Batch) -> Tensor:
        """For each row, the mean of (action - the batch's)^2 over its task's real actions."""
        errors = mse_loss(actions, batch.actions, reduction="none")
        if self._real_actions is None:
            return errors.mean(1)
        real = self._real_actions[batch.task_indices]
        return (errors * real).sum(1) / real.sum(1)

    @property
    def networks(self) -> dict[str, Network]:
        """Every network by its attribute's name, targets included."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Network)}

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of every network's weights, except the targets'."""
        targets = [link.target for link in self.target_links()]
        networks = self.networks.items()
        return {name: net.weights.detach().clone() for name, net in networks if net not in targets}

    @torch.no_grad()
    def load(self, snapshot: Mapping[str, Tensor]) -> None:
        """Take these networks' weights, and restart every target from its source."""
        for name, weights in snapshot.items():
            self.networks[name].weights.copy_(weights)
        for link in self.target_links():
            link.target.weights.copy_(link.source.weights)

    def copy(self: SomeLearner, snapshot: Mapping[str, Tensor] | None = None) -> SomeLearner:
        """A frozen copy, with the weights of `snapshot` in place of its own."""
        twin = copy.copy(self)
        vars(twin).update({name: network.copy() for name, network in self.networks.items()})
        if snapshot is not None:
            twin.load(snapshot)
        return twin

    def untrained(self: SomeLearner) -> SomeLearner:
        """This learner as it was before its first update."""
        return type(self)(self.config, self.layout)

    @torch.no_grad()
    def to_d3rlpy(
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> QLearningAlgoBase[Any, Any]:
        """One task's networks as a stock d3rlpy algorithm, without any padding."""
        config = replace(self.config, observation_scaler=scaler, action_scaler=action_scaler)
        algo = config.create(str(self.layout.device))
        observations, actions = self.layout.size_of(task)
        first_action = self.layout.observation_size
        real_inputs = [*range(observations), *range(first_action, first_action + actions)]
        assert isinstance(algo, QLearningAlgoBase)
        # Its initial weights are overwritten, and must not use up the caller's random numbers.
        with seeded(self.layout.device, "discarded"):
            algo.create_impl((observations,), actions)
        assert algo.impl is not None
        for network, members in self.d3rlpy_modules(algo.impl.modules):
            for member, module in enumerate(members):
                parameters, tensors = list(module.parameters()), network.task_tensors(task, member)
                tensors[0] = tensors[0][:, real_inputs[: parameters[0].shape[1]]]
                for parameter, tensor in zip(parameters, tensors, strict=True):
                    parameter.copy_(tensor[: len(parameter)])  # A head may have padded outputs.
        return algo

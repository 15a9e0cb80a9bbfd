"""The contract between a learner and the engine.

A learner declares networks, per-row losses and target links. It never calls `backward` or
an optimiser: the engine does, with the strategy's hooks around it.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import torch
from d3rlpy.algos import QLearningAlgoBase
from d3rlpy.base import LearnableConfig
from d3rlpy.optimizers import OptimizerFactory
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group as Group
from cl_orl.core.groups import TargetLink as TargetLink
from cl_orl.core.sampler import Sampler
from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.network import Network
from cl_orl.nets.parameters import Parameters
from cl_orl.randomness import seeded

if TYPE_CHECKING:
    from cl_orl.algos.dynamics.world import World

Config = TypeVar("Config", bound=LearnableConfig)
SomeLearner = TypeVar("SomeLearner", bound="Learner[Any]")
T = TypeVar("T")
_CPU = torch.device("cpu")


class Learner(ABC, Generic[Config]):
    """An offline RL algorithm for a sequence of tasks. Its networks are its only state."""

    config_class: ClassVar[type[LearnableConfig]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """For each preset, `steps` and any other setting, by its `--set` key."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The config's fields that this learner does not read, and that therefore cannot be set."""
    capturable: ClassVar[bool] = True
    """As `Strategy.capturable`, for the losses."""
    unused: ClassVar[tuple[str, ...]] = ("replay_model",)
    """Which of `replay_critic`, `replay_model` and `precision` mean nothing to it."""
    rehearsal_weight: ClassVar[float | None] = None
    """The weight that suits its losses on rehearsed rows, if `orl`'s usual one does not."""
    acts_in_steps: ClassVar[bool] = False
    """Whether `act` launches so many kernels that a GPU should capture it in evaluations."""
    bfloat16_steps: ClassVar[int] = 0
    """Up to how many updates a task this very class is known to score the same in bfloat16."""
    _shared: dict[str, Any] | None = None

    def __init__(self, config: Config, layout: Layout) -> None:
        self.config, self.layout = config, layout
        self._real_actions = layout.real_columns("actions")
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

    def actor_group(
        self,
        actor: Parameters,
        loss: Callable[[Batch], Tensor],
        learning_rate: float,
        optimiser: OptimizerFactory,
        **settings: Any,
    ) -> Group:
        """The group of the network behind a deterministic `act`."""

        def output(rows: Batch) -> Tensor:
            return self.act(rows.observations, rows.task)

        return Group("actor", actor, loss, output, learning_rate, optimiser, **settings)

    def phases(self, steps: int) -> dict[str, range]:
        """The named parts of a task's updates, if its groups are not all trained together."""
        return {}

    @property
    def stays_on_device(self) -> bool:
        """False if, with these settings, an update needs the host and so cannot be recorded."""
        return True

    @property
    def acts_slowly(self) -> bool:
        """Whether `act` takes so many passes that evaluation should run it on several threads."""
        return False

    @property
    def model_updates(self) -> int:
        """Updates that train a model at the start of each task, on top of `--steps`."""
        return 0

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        """Further columns that the losses need, for a whole dataset in time order."""
        return {}

    def sampler(self, data: Batch, steps: int, world: "World") -> Sampler:
        """The source of one task's batches."""
        return Sampler(data, self.config.batch_size)

    def retained_groups(self) -> list[Group]:
        """Those of `groups` on which a strategy acts."""
        spared = ("coefficient",) if self.layout.replay_critic else ("coefficient", "critic")
        return [group for group in self.groups() if group.role not in spared]

    def restart_critics(self) -> None:
        """Give the critics, and their targets, new random weights."""
        critics = [group.network for group in self.groups() if group.role == "critic"]
        for critic in critics:
            critic.reinitialise()
        for link in self.target_links():
            if link.source in critics:
                link.target.weights.copy_(link.source.weights)

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, shared by the losses that the engine evaluates in one update."""
        if self._shared is None:
            return compute()
        if name not in self._shared:
            self._shared[name] = compute()
        value: T = self._shared[name]
        return value

    @contextmanager
    def sharing(self, values: dict[str, Any]) -> Iterator[None]:
        """Let `once` keep its results in `values`."""
        self._shared = values
        try:
            yield
        finally:
            del self._shared

    def masked(self, actions: Tensor, task: Tasks | Tensor) -> Tensor:
        """These actions, with zeros where a task with fewer of them is padded.

        They are [rows, size], or [rows, count, size] with several for each state.
        """
        if self._real_actions is None:
            return actions
        real = self._real_actions[task.indices if isinstance(task, MixedTasks) else task]
        return actions * (real.unsqueeze(-2) if actions.ndim == 3 else real)

    def uniform_actions(self, rows: Batch, count: int) -> Tensor:
        """`count` uniform actions for each row, from its noise: [rows, count, size]."""
        size = self.layout.action_size
        return self.masked(2 * rows.uniform(count * size).view(-1, count, size) - 1, rows.task)

    def action_count(self, task: Tasks) -> Tensor | int:
        """How many real actions each row's task has."""
        if isinstance(task, MixedTasks) and self._real_actions is not None:
            return self._real_actions[task.indices].sum(1)
        return self.layout.size_of(0 if isinstance(task, MixedTasks) else task)[1]

    def action_mean(self, values: Tensor, task: Tasks) -> Tensor:
        """The mean of one value per action over the real actions of each row's task."""
        if self._real_actions is None:
            return values.mean(-1)
        return self.masked(values, task).sum(-1) / self.masked(torch.ones_like(values), task).sum(
            -1
        )

    def action_error(self, actions: Tensor, batch: Batch) -> Tensor:
        """For each row, the mean of (action - the batch's)^2 over its task's real actions."""
        return self.action_mean(mse_loss(actions, batch.actions, reduction="none"), batch.task)

    @property
    def networks(self) -> dict[str, Parameters]:
        """Every network by its attribute's name, targets included."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Parameters)}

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

    def using(self: SomeLearner, networks: Mapping[str, Parameters]) -> SomeLearner:
        """This learner with these networks in place of its own. It shares the others."""
        twin = copy.copy(self)
        vars(twin).update(networks)
        return twin

    def copy(self: SomeLearner, snapshot: Mapping[str, Tensor] | None = None) -> SomeLearner:
        """A frozen copy, with the weights of `snapshot` in place of its own."""
        twin = self.using({name: network.copy() for name, network in self.networks.items()})
        if snapshot is not None:
            twin.load(snapshot)
        return twin

    def untrained(self: SomeLearner) -> SomeLearner:
        """This learner as it was before its first update."""
        return type(self)(self.config, self.layout)

    def d3rlpy_config(self) -> LearnableConfig:
        """The config of the d3rlpy algorithm that acts as this learner does."""
        return self.config

    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        """Pair each network with its members' modules in that algorithm's `impl.modules`."""
        raise NotImplementedError

    def d3rlpy_tensors(self, modules: Any, task: int) -> list[tuple[nn.Module, list[Tensor]]]:
        """The values of each module's parameters, in its order. They may still be padded."""
        observations, actions = self.layout.size_of(task)
        first_action = self.layout.observation_size
        real_inputs = [*range(observations), *range(first_action, first_action + actions)]
        values = []
        for network, members in self.d3rlpy_modules(modules):
            for member, module in enumerate(members):
                first, *rest = network.task_tensors(task, member)
                values.append(
                    (module, [first[:, [i for i in real_inputs if i < first.shape[1]]], *rest])
                )
        return values

    @torch.no_grad()
    def to_d3rlpy(
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> QLearningAlgoBase[Any, Any]:
        """One task's networks as a d3rlpy algorithm, without any padding."""
        scalers: dict[str, Any] = {"observation_scaler": scaler, "action_scaler": action_scaler}
        algo = replace(self.d3rlpy_config(), **scalers).create(str(self.layout.device))
        observations, actions = self.layout.size_of(task)
        assert isinstance(algo, QLearningAlgoBase)
        # Its initial weights are overwritten, and must not use up the caller's random numbers.
        with seeded(self.layout.device, "discarded"):
            algo.create_impl((observations,), actions)
        assert algo.impl is not None
        for module, tensors in self.d3rlpy_tensors(algo.impl.modules, task):
            for parameter, tensor in zip(module.parameters(), tensors, strict=True):
                parameter.copy_(tensor[tuple(map(slice, parameter.shape))])
        return algo

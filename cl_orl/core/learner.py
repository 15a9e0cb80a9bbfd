"""The contract between a learner and the trainer.

A learner declares networks, per-row losses and target links. It never calls `backward` or
an optimiser: the trainer does, with the strategy's hooks around them.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

import torch
from d3rlpy.base import LearnableConfig
from d3rlpy.optimizers import OptimizerFactory
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from cl_orl.core.batch import Batch
from cl_orl.core.containers import leaves_by_name, with_leaves
from cl_orl.core.groups import Group, LossFunction, TargetLink
from cl_orl.core.padding import ActionPadding
from cl_orl.core.sampler import ModelSource, Sampler
from cl_orl.core.windows import Window
from cl_orl.nets.layout import Layout, Tasks
from cl_orl.nets.modules import ModuleWeights, as_network
from cl_orl.nets.parameters import Parameters
from cl_orl.randomness import seeded

Config = TypeVar("Config", bound=LearnableConfig)
SomeLearner = TypeVar("SomeLearner", bound="Learner[Any]")
T = TypeVar("T")
_CPU = torch.device("cpu")
_NETWORKS = (Parameters, nn.Module)
_sharing: ContextVar[tuple[object, dict[str, Any]] | None] = ContextVar("sharing", default=None)


class Learner(ABC, Generic[Config]):
    """An offline RL algorithm for a sequence of tasks. Its networks are its only state.

    A subclass names its `config_class` and `presets`, and writes `build`, `groups` and `act`.

    Args:
        config: Its settings, which `--set algo.KEY=VALUE` changes.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class: ClassVar[type[LearnableConfig]]
    """The dataclass of its settings."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """For each preset, `steps` and any other setting, by its `--set` key.

    An entry `sparse_reward` adds to `quick` where every task pays only at its goal.
    """
    search_space: ClassVar[Mapping[str, Any]] = {
        "algo.learning_rate": "within:3",
        "algo.actor_learning_rate": "within:3",
        "algo.critic_learning_rate": "within:3",
    }
    """What `cl-orl tune` searches, as in `Strategy.search_space` but by `--set` key. An inherited
    key that this learner does not have is left out."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The config's fields that this learner does not read, and that therefore cannot be set."""
    capturable: ClassVar[bool] = True
    """Whether its losses and `act` keep the promise that `Strategy.capturable` describes."""
    unused: ClassVar[tuple[str, ...]] = ("replay_model",)
    """Which general settings it ignores, such as `replay_critic`, `replay_model` or `precision`.

    Each subclass has to say so itself.
    """
    rehearsal_weight: ClassVar[float | None] = None
    """The default `alpha` of `orl` with this learner, if the usual one does not suit it."""
    is_interacting = False
    """Whether this is what `interacting` returned."""

    def __init__(self, config: Config, layout: Layout) -> None:
        self.config, self.layout, self.padding = config, layout, ActionPadding(layout)
        with seeded(_CPU, layout.seed, "initial weights"):
            self.build()
        for module in leaves_by_name(vars(self), nn.Module).values():
            module.to(layout.device)

    @abstractmethod
    def build(self) -> None:
        """Create the networks, as attributes or in lists and dictionaries that are attributes.

        Each is a `cl_orl.Network`, which has a head for each task, or any PyTorch module.
        """

    @abstractmethod
    def groups(self) -> list[Group]:
        """The networks to train and their losses, in the order of one update."""

    @abstractmethod
    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        """Return the policy's actions, within ±1: [rows, size].

        Args:
            observations: Normalised observations: [rows, size].
            task: The index of their task, or a tensor with each row's.
            stream: The generator to draw any noise from.
        """

    def act_on(self, rows: Batch, stream: torch.Generator | None = None) -> Tensor:
        """Return the actions for `rows`, with any noise from `stream`.

        Unlike `act`, it shows each row's past to a learner that has a history.
        """
        return self.act(rows.observations, rows.task, stream)

    def as_task(self, rows: Batch, task: Tasks) -> Batch:
        """Return `rows`, changed so that the networks take them for rows of this other `task`."""
        return replace(rows, task=task)

    @property
    def window_span(self) -> Window | None:
        """The steps around each row that its losses read through `windows_of`, if any.

        A row then stands for its window of K steps, and costs K rows of a strategy's memory.
        """
        return None

    @property
    def needs_rewards(self) -> bool:
        """Whether its losses read the rewards. If so, data without any is refused."""
        return True

    def fit_constants(self, data: Batch) -> None:
        """Store constants of a new task's `data` in a network, before the task is learned."""

    def target_links(self) -> list[TargetLink]:
        """The target networks, and the networks that they follow."""
        return []

    def phases(self, steps: int) -> dict[str, range]:
        """Divide a task's `steps` into named ranges, if the groups are not trained together."""
        return {}

    @property
    def model_updates(self) -> int:
        """The updates that train a model at the start of each task, on top of `--steps`."""
        return 0

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        """Compute further columns that the losses need, by name.

        Args:
            data: A task's whole dataset, in time order.
            episodes: The episode of each of its rows.
        """
        return {}

    def sampler(self, data: Batch, steps: int, world: ModelSource) -> Sampler:
        """Make the source of one task's batches.

        Args:
            data: The task's whole dataset.
            steps: The number of updates that the task gets.
            world: Gives the task's dynamics model, for a learner that needs one.
        """
        return Sampler(data, self.config.batch_size)

    @property
    def learns_online(self) -> bool:
        """Whether it can take `--online`. Its losses then get rows that have no `extras`."""
        return False

    @property
    def exploration_noise(self) -> float:
        """The deviation of the noise that is added to the actions of `explore`, by default."""
        return 0.1

    def explore(self, rows: Batch) -> Tensor:
        """The actions that it tries in these rows' states while it interacts.

        Args:
            rows: The states, their task, and the source of any noise.
        """
        return self.act_on(rows, rows.streams[0][1])

    def interacting(self: SomeLearner) -> SomeLearner:
        """This learner as it learns from interaction, when all its groups train in every phase.

        It shares the networks and has the same groups, though their losses may differ. Any further
        network that it has lasts for one task.
        """
        twin = copy.copy(self)
        twin.is_interacting = True
        return twin

    # For a subclass to call.

    def actor_group(
        self,
        actor: Parameters,
        loss: LossFunction,
        learning_rate: float,
        optimiser: OptimizerFactory,
        **settings: Any,
    ) -> Group:
        """Make the group `actor`, whose `output` is a deterministic `act`.

        Args:
            actor: The policy's network.
            loss: Gives one loss for each row of a batch.
            learning_rate: The optimiser's learning rate.
            optimiser: d3rlpy's `AdamFactory` or `AdamWFactory`.
            **settings: Further arguments of `Group`.
        """

        def output(rows: Batch) -> Tensor:
            return self.act_on(rows)

        settings.setdefault("cosine_decay", getattr(self.config, "cosine_decay", False))
        return Group("actor", actor, loss, output, learning_rate, optimiser, **settings)

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """Call `compute` once an update. All losses that ask by this `name` share its result."""
        owner, values = _sharing.get() or (None, {})
        if owner is not self:
            return compute()
        if name not in values:
            values[name] = compute()
        value: T = values[name]
        return value

    def masked(self, actions: Tensor, task: Tasks | Tensor) -> Tensor:
        """Return `actions`, with zeros in the columns that are only padding for this `task`."""
        return self.padding.masked(actions, task)

    def action_error(self, actions: Tensor, batch: Batch) -> Tensor:
        """Compute each row's mean squared difference between `actions` and those of `batch`."""
        return self.padding.mean(mse_loss(actions, batch.actions, reduction="none"), batch.task)

    # For strategies and the trainer to call.

    def retained_groups(self) -> list[Group]:
        """The groups on which a strategy acts: no coefficient, and perhaps no critic."""
        spared = ("coefficient",) if self.layout.replay_critic else ("coefficient", "critic")
        return [group for group in self.groups() if group.role not in spared]

    @property
    def networks(self) -> dict[str, Parameters]:
        """Every network, targets included, by a name such as `actor` or `critics.0`."""
        return {name: as_network(x) for name, x in leaves_by_name(vars(self), _NETWORKS).items()}

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of every network's weights, except the targets'."""
        targets = [link.target for link in self.target_links()]
        networks = self.networks.items()
        return {name: net.weights.detach().clone() for name, net in networks if net not in targets}

    @torch.no_grad()
    def load(self, snapshot: Mapping[str, Tensor]) -> None:
        """Take the weights in `snapshot`. A target that is not in it copies its source."""
        networks = self.networks
        for name, weights in snapshot.items():
            networks[name].weights.copy_(weights)
        loaded = [networks[name] for name in snapshot]
        for link in self.target_links():
            if link.target not in loaded:
                link.target.weights.copy_(link.source.weights)

    def using(self: SomeLearner, networks: Mapping[str, Any]) -> SomeLearner:
        """Return this learner with the named `networks` replaced. It shares the others."""
        given = {k: x.module if isinstance(x, ModuleWeights) else x for k, x in networks.items()}
        twin = copy.copy(self)
        vars(twin).update(with_leaves(vars(self), given))
        return twin

    def copy(self: SomeLearner, snapshot: Mapping[str, Tensor] | None = None) -> SomeLearner:
        """A frozen copy, with the weights of `snapshot` in place of its own."""
        networks = self.networks
        copies = {network: network.copy() for network in set(networks.values())}
        twin = self.using({name: copies[network] for name, network in networks.items()})
        if snapshot is not None:
            twin.load(snapshot)
        return twin

    def untrained(self: SomeLearner) -> SomeLearner:
        """This learner as it was before its first update."""
        return type(self)(self.config, self.layout)


@contextmanager
def sharing_results(learner: Learner[Any], values: dict[str, Any]) -> Iterator[None]:
    """Within this, the learner's `once` keeps its results in `values`."""
    token = _sharing.set((learner, values))
    try:
        yield
    finally:
        _sharing.reset(token)

"""The hooks through which a strategy acts, and what they are shown."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.core.policy import Policy
from cl_orl.nets.averages import mean
from cl_orl.strategies.base.task import Task

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Update:
    """One update of the learner."""

    task: Task
    learner: Learner[Any]
    step: int
    """Counts from 0 in each task."""
    batch: Batch
    """The rows that the learner's losses see: the current task's, then any added ones."""
    scratch: dict[Any, Any] = field(default_factory=dict)
    """For one hook to leave something to a later one. It lasts for this update."""
    logged: list[tuple[str, Tensor]] = field(default_factory=list)
    """What `log` has been given in this update."""

    def log(self, name: str, value: Tensor | float) -> None:
        """Write a value to the training logs, which show its mean over a block of updates.

        A tensor counts as its mean. This changes no number, and works in a captured update.
        """
        if not isinstance(name, str) or not isinstance(value, Tensor | Real):
            raise TypeError(f"log takes a name and a number or tensor, not {name!r}, {value!r:.40}")
        if isinstance(value, Tensor):
            logged = mean(value.detach().float()).to(self.batch.rewards.device)
        else:
            logged = self.batch.rewards.new_full((), float(value))
        self.logged.append((name, logged))

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, kept in `scratch` so that every hook of this update gets the same value."""
        if key not in self.scratch:
            self.scratch[key] = compute()
        value: T = self.scratch[key]
        return value


class Configurable:
    """What strategies and selectors share: settings, and a say in which learner they serve.

    Annotated class attributes, such as `temperature: float = 1.0`, become settings.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """For a preset, the settings that differ from their defaults."""
    search_space: ClassVar[Mapping[str, Any]] = {}
    """What `cl-orl tune` searches: for a setting's name, a range such as `"0..1"`,
    `"log:0.01..10"` or `"within:10"`, or a list of choices. It adds to the entries of the base
    classes, and None removes one of those."""
    needs_rewards: ClassVar[bool] = False
    """Whether it would mean nothing on data without rewards, which is then refused."""

    def check_learner(self, learner: Learner[Any]) -> None:
        """Raise `UnsupportedError` if the learner lacks something. Called before any training."""


class Strategy(Configurable):
    """Every hook does nothing by default: override those that your method needs.

    Keep state in attributes of `self`: the engine checkpoints them and counts them in
    `memory_bytes`. Draw random numbers from the global generators, which it seeds.
    """

    alpha: float = 1.0
    """The weight of retention against the current task: `--set replay_alpha=...`."""
    search_space: ClassVar[Mapping[str, Any]] = {"alpha": "within:30"}
    """As in `Configurable`. A class whose `unused` has `replay_alpha` leaves `alpha` out."""
    sees_earlier_tasks: ClassVar[bool] = False
    """Exempts an upper bound from the limits on memory and rehearsal; see `Task.earlier`."""
    rehearses_more: ClassVar[bool] = False
    """Whether it needs more than `replay_batch` rows in an update. Results record how many."""
    capturable: ClassVar[bool] = True
    """Promises that each update's hooks run the same tensor operations and nothing else, so
    that the engine may record them: they do not read `update.step`, and within a task neither
    they nor `before_update` change a Python value. Each subclass has to say so itself."""
    unused: ClassVar[tuple[str, ...]] = ()
    """Which of `memory`, `replay_batch`, `replay_alpha` and `replay_critic` this very class
    ignores."""
    first_task: ClassVar[str | None] = "plain"
    """Lets a sweep train the first task once for several runs. `plain` promises that the hooks
    change and gather nothing before its `end_task`, and `own` that what they do until then does
    not depend on `alpha` or on the memory. Each subclass has to say so itself."""
    needs_critics: ClassVar[bool] = False
    """Whether it takes the learner's losses on old rows other than through `extend_batch`."""
    needs_task_label: ClassVar[bool] = False
    """Whether it has a policy for each task, so that `heads=single` needs a `routed_policy`."""
    grows_on_demand: ClassVar[bool] = False
    """Whether what it has learned decides how many parameters it keeps. `check_strategy` then
    objects only if they keep growing with the data."""
    stacks: ClassVar[bool] = True
    """Whether it can be combined with others, as in `orl+ewc`."""

    @classmethod
    def default_alpha(cls, learner: type[Learner[Any]]) -> float:
        """`alpha`, unless `replay_alpha` is set."""
        return cls.alpha

    def rescale(self, factors: Tensor) -> None:
        """Called before `begin_task` if the columns of old states must be multiplied by `factors`.

        That happens only with `heads=single`, when a task needs a wider scale than those before
        it. The engine has rescaled every `Batch` already, so this is for states in other forms.
        """

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        """Called before the task's first update."""

    def groups(self, learner: Learner[Any]) -> list[Group]:
        """The strategy's own networks or modules, which are trained after the learner's.

        It is asked anew for each task, so networks can appear as tasks arrive.
        """
        return []

    def adapters(self, index: int, learner: Learner[Any]) -> Mapping[str, nn.Module]:
        """The modules that change the learner's layers on this task, by their groups' names.

        Each is called with a `LayerPass` for every linear layer, and returns that layer's new
        outputs. The current task's are trained with their groups. This must change nothing.
        """
        return {}

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        """For occasional work at certain steps. It is never recorded.

        A `capturable` strategy changes only tensors here, and in place.
        """

    def extend_batch(self, update: Update) -> Batch | None:
        """Rows to add to the batch. Their mean loss is added to the current task's."""
        return None

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        """A number to add to this group's loss."""
        return None

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        """Read the flat gradient, or change it in place, before the optimiser's step."""

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        """Read `group.network.weights` after the optimiser's step, or change them in place."""

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        """Called after the task's last update, before it is evaluated."""

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any] | Policy:
        """What acts on this task: the learner, a `copy` of it, or a `Policy` of your own.

        The learner has that task's adapters already. This must change nothing.
        """
        return learner

    def routed_policy(self, policies: Sequence[Policy]) -> Policy:
        """With `heads=single`, the one policy that is scored on every task, made from each task's.

        It is not told its task, so it has to infer which of these should act.
        """
        raise NotImplementedError

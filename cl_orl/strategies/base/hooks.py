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
    """One update of the learner, as a strategy's hooks see it."""

    task: Task
    """The task that is being learned."""
    learner: Learner[Any]
    """The learner that is being trained."""
    step: int
    """The update's number, which counts from 0 in each task."""
    batch: Batch
    """The rows that the learner's losses see: the current task's, then any added ones."""
    scratch: dict[Any, Any] = field(default_factory=dict)
    """A place for one hook to leave something for a later one. It lasts for this update."""
    logged: list[tuple[str, Tensor]] = field(default_factory=list)
    """What `log` has been given in this update."""

    def log(self, name: str, value: Tensor | float) -> None:
        """Write `value` to the training logs under `name`.

        The logs show its mean over a block of updates, and a tensor counts as its mean. Logging
        changes no number, and works in a captured update.
        """
        if not isinstance(name, str) or not isinstance(value, Tensor | Real):
            raise TypeError(f"log takes a name and a number or tensor, not {name!r}, {value!r:.40}")
        if isinstance(value, Tensor):
            logged = mean(value.detach().float()).to(self.batch.rewards.device)
        else:
            logged = self.batch.rewards.new_full((), float(value))
        self.logged.append((name, logged))

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Call `compute` once an update. All hooks that ask by this `key` share its result."""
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
        """Raise `UnsupportedError` if `learner` lacks something. It is called before training."""


class Strategy(Configurable):
    """The base of all continual learning methods: hooks around a learner's training.

    Every hook does nothing by default, so override those that your method needs. An annotated class
    attribute, such as `power: float = 1.0`, is a setting: `--set replay.power=2`.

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
    """The options that it ignores: any of `memory`, `replay_batch`, `replay_alpha` and
    `replay_critic`. A subclass does not inherit this.
    """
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
        """Return the `alpha` to use with this class of `learner`, unless `replay_alpha` is set."""
        return cls.alpha

    def rescale(self, factors: Tensor) -> None:
        """Called before `begin_task` if the columns of old states must be multiplied by `factors`.

        That happens only with `heads=single`, when a task needs a wider scale than those before
        it. The engine has rescaled every `Batch` already, so this is for states in other forms.
        """

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        """Prepare for a task, before its first update.

        Args:
            task: The current task, with its data.
            learner: The learner that is being trained.
        """

    def groups(self, learner: Learner[Any]) -> list[Group]:
        """Return the strategy's own networks, which are trained after those of `learner`.

        It is asked anew for each task, so networks can appear as tasks arrive.
        """
        return []

    def adapters(self, index: int, learner: Learner[Any]) -> Mapping[str, nn.Module]:
        """The modules that change the learner's layers on this task, by their groups' names.

        Each is called with a `LayerPass` for every linear layer, and returns that layer's new
        outputs. The current task's are trained with their groups. This must change nothing.

        Args:
            index: The task that is being trained or scored.
            learner: The learner whose layers they change.
        """
        return {}

    def before_update(self, task: Task, learner: Learner[Any], step: int) -> None:
        """Do occasional work before an update. This hook is never captured.

        A `capturable` strategy changes only tensors here, and in place.

        Args:
            task: The current task, with its data.
            learner: The learner that is being trained.
            step: The update's number, which counts from 0 in each task.
        """

    def extend_batch(self, update: Update) -> Batch | None:
        """Return up to `replay_batch` rows to add to the batch of `update`, or None.

        Their mean loss is added to the current task's.
        """
        return None

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        """Return a scalar to add to a network's loss, or None. It is not multiplied by `alpha`.

        Args:
            update: The current update, with its task, learner and batch.
            group: The network that is being trained.
        """
        return None

    def change_gradient(self, update: Update, group: Group, gradient: Tensor) -> None:
        """Read a network's gradient, or change it in place, before the optimiser's step.

        Args:
            update: The current update, with its task, learner and batch.
            group: The network that is being trained.
            gradient: One flat vector, like `group.network.weights`.
        """

    def change_weights(self, update: Update, group: Group, before: Tensor) -> None:
        """Read `group.network.weights` after the optimiser's step, or change them in place.

        Args:
            update: The current update, with its task, learner and batch.
            group: The network that is being trained.
            before: Its weights before the step.
        """

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        """Keep what is needed of a task, after its last update and before it is scored.

        Args:
            task: The current task, with its data.
            learner: The learner that is being trained.
        """

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any] | Policy:
        """Return what acts on a task: the learner, a `copy` of it, or a `Policy` of your own.

        This must change nothing.

        Args:
            index: The task that is being scored.
            learner: The learner, which has that task's adapters already.
        """
        return learner

    def routed_policy(self, policies: Sequence[Policy]) -> Policy:
        """Combine `policies`, one for each task, into the one that is scored under `heads=single`.

        That policy is not told its task, so it has to infer which of them should act.
        """
        raise NotImplementedError

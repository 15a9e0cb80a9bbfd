"""OER: Gai et al., "OER: Offline Experience Replay for Continual Offline RL", 2023."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.nets.parameters import Parameters
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.base.labels import copied_policy, labelled, other_groups, policy_groups
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.bc import CloneOutputs


class OER(CloneOutputs):
    """Dual behaviour cloning. The learner's policy, mu, learns the current task undisturbed.

    A clone, pi, is what is kept and scored. It only imitates: mu on the current rows, and with
    weight alpha its former self on memory. The other networks are held as in `bc`.
    """

    alpha = 10.0
    capturable = True
    first_task = "own"
    default_selector = "mbes"

    def __init__(self) -> None:
        self.clones: dict[str, Parameters] = {}

    def begin_task(self, task: Task, learner: Learner[Any]) -> None:
        self.clones = self.clones or copied_policy(learner)

    def groups(self, learner: Learner[Any]) -> list[Group]:
        return list(map(_imitation, policy_groups(self.policy(0, learner)), policy_groups(learner)))

    def add_loss(self, update: Update, group: Group) -> Tensor | None:
        is_mu = group.role == "policy" and group.network not in self.clones.values()
        return None if is_mu else super().add_loss(update, group)

    def label(self, rows: Batch, learner: Learner[Any]) -> Batch:
        return labelled(rows, other_groups(learner) + self.groups(learner))

    def end_task(self, task: Task, learner: Learner[Any]) -> None:
        super().end_task(task, self.policy(task.index, learner))

    def policy(self, index: int, learner: Learner[Any]) -> Learner[Any]:
        return learner.using(self.clones)


def _imitation(clone: Group, teacher: Group) -> Group:
    """The clone's group, with the teacher's schedule and optimiser but a loss of its own."""

    def loss(rows: Batch) -> Tensor:
        rows = replace(rows, streams=())  # A draw on the learner's stream would shift its batches.
        return clone.drift_from(teacher, rows)

    plain = Group(**{name: getattr(clone, name) for name in Group.__dataclass_fields__})
    return replace(plain, name=f"cloned {clone.name}", loss=loss)

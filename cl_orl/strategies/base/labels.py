"""What the strategies that distil keep of the learner: its outputs, or its policy."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.nets.parameters import Parameters


def labelled(rows: Batch, groups: list[Group]) -> Batch:
    """These rows, with what each network now gives for them under its group's name."""
    return replace(rows, labels={group.name: group.label(rows) for group in groups})


def policy_groups(learner: Learner[Any]) -> list[Group]:
    """The retained groups that decide the actions."""
    return [group for group in learner.retained_groups() if group.role == "policy"]


def other_groups(learner: Learner[Any]) -> list[Group]:
    """The other retained groups, such as critics."""
    return [group for group in learner.retained_groups() if group.role != "policy"]


def copied_policy(learner: Learner[Any]) -> dict[str, Parameters]:
    """A copy of the networks of its `policy_groups`, for `learner.using`."""
    policies = [group.network for group in policy_groups(learner)]
    return {name: net.copy() for name, net in learner.networks.items() if net in policies}


def drift_from_teacher(
    group: Group, teacher: Learner[Any], rows: Batch, factors: Tensor | None
) -> Tensor:
    """`group.drift_from` the teacher's group of its name, or from itself if there is none.

    `factors` is what has multiplied the states' columns since the teacher learned them.
    """
    taught = next((other for other in teacher.groups() if other.name == group.name), group)
    as_taught = rows if factors is None else rows.with_states(lambda states: states / factors)
    return group.drift(rows, taught.label_for_one_use(as_taught))

"""What selectors read from a learner's critic."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError


def critic_of(learner: Learner[Any], user: str = "This selector") -> Group:
    """The learner's Q-function. If it has none, the error says that `user` needs one."""
    if critics := [group for group in learner.groups() if group.role == "critic"]:
        # A value network has that role too, and ignores the action.
        return min(critics, key=lambda group: group.name != "critic")
    raise UnsupportedError(
        f"{user} needs Q-values, and this learner has no critic. Choose another --select or --algo."
    )


def implied_rewards(learner: Learner[Any], rows: Batch, actions: Tensor) -> Tensor:
    """The rewards that the critics' mean implies: Q(s, a) - gamma (1 - terminal) Q(s', pi(s'))."""
    critic, after = critic_of(learner), rows.successors()
    now = critic.output(replace(rows, actions=actions)).mean(1)
    then = critic.output(replace(after, actions=learner.act(after.observations, rows.task))).mean(1)
    gamma: float = learner.config.gamma
    return now - gamma * (1 - rows.terminals) * then

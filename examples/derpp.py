"""DER++: Buzzega et al., "Dark Experience for General Continual Learning", 2020.

cl-orl run --dataset cheetah_dir_medium --replay examples/derpp.py:DERPP --memory-total 1000
"""

from dataclasses import replace

from pydantic import NonNegativeFloat

from cl_orl import KeepsRows


class DERPP(KeepsRows):
    """L = L_current + alpha * drift from the stored outputs + beta * the learner's loss on memory.

    As in the paper, the two terms have separate rows: here, half of `replay_batch` each.
    Outputs are stored as a task ends, since that is when its rows are chosen.
    """

    capturable = True
    first_task = "plain"
    default_selector = "reservoir"
    beta: NonNegativeFloat = 0.03

    def label(self, rows, learner):
        outputs = {group.name: group.label(rows) for group in learner.retained_groups()}
        return replace(rows, labels=outputs)

    def extend_batch(self, update):
        if not self.memory:
            return None
        return self.memory.sample(update.task.replay_batch // 2).weighted(self.beta)

    def add_loss(self, update, group):
        if not self.memory:
            return None
        other_half = update.task.replay_batch - update.task.replay_batch // 2
        rows = update.once(id(self), lambda: self.memory.sample(other_half))
        return self.alpha * rows.average(group.drift(rows, rows.labels[group.name]))

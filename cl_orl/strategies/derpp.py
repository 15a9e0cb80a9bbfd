"""DER++: Buzzega et al., "Dark Experience for General Continual Learning", 2020."""

from pydantic import NonNegativeFloat

from cl_orl.core.batch import Batch
from cl_orl.strategies.base.hooks import Update
from cl_orl.strategies.bc import CloneOutputs


class DERPP(CloneOutputs):
    """Dark experience replay: `bc`'s loss and `orl`'s, each on half of the rehearsed rows.

    L = L_current + alpha * drift from the stored outputs + beta * the learner's losses on memory.
    Outputs are stored as a task ends, since that is when its rows are chosen.
    """

    capturable = True
    first_task = "plain"
    default_selector = "reservoir"
    search_space = {"beta": "within:30"}
    beta: NonNegativeFloat = 0.003
    """The weight of the learner's own losses on kept rows."""

    def rehearsed(self, update: Update) -> Batch:
        half = update.task.replay_batch - update.task.replay_batch // 2
        return update.once(id(self), lambda: self.memory.sample(half))

    def extend_batch(self, update: Update) -> Batch | None:
        if not self.memory:
            return None
        return self.memory.sample(update.task.replay_batch // 2).weighted(self.beta)

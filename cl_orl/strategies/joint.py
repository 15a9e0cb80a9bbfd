"""The upper bound: training on all data so far."""

from cl_orl.core.batch import Batch
from cl_orl.strategies.base.hooks import Strategy, Update


class Joint(Strategy):
    """Joint training: add a second full batch to each update, spread evenly over earlier tasks."""

    sees_earlier_tasks = True
    capturable = True
    first_task = "plain"
    unused = ("memory", "replay_batch")

    def extend_batch(self, update: Update) -> Batch | None:
        earlier = update.task.earlier
        return earlier.sample(len(update.batch)).weighted(self.alpha) if earlier else None

"""Experience replay: `orl` in Gai et al., "OER: Offline Experience Replay", 2023."""

from cl_orl.algos.batch import Batch
from cl_orl.strategies.base import Update
from cl_orl.strategies.keeps_rows import KeepsRows


class Replay(KeepsRows):
    """L = L_current + (alpha / K) sum_k L_k: the learner's own losses on K memories."""

    # Each kept row is seen hundreds of times. At full weight the policy learns its noise.
    alpha = 0.03
    capturable = True

    def extend_batch(self, update: Update) -> Batch | None:
        return self.rehearsed(update).weighted(self.alpha) if self.memory else None

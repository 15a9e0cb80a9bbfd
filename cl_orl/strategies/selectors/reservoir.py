"""Reservoir sampling: Vitter, "Random Sampling with a Reservoir", 1985."""

from collections.abc import Sequence

import numpy as np
import torch

from cl_orl.strategies.selectors.random import RandomTransition


class Reservoir(RandomTransition):
    """A uniform sample of all the rows so far, so tasks are held in proportion to their data.

    Under `--memory`, each task has a reservoir of its own, which is `random_transition`.
    """

    seen = 0
    """How many rows the stream has had."""

    def admit(self, arriving: int, held: Sequence[int], capacity: int) -> list[int]:
        """Take a task's rows into the stream. Return how many stay of each task, this one last.

        Passing the rows through the reservoir one at a time would give these counts the same
        distribution. Each task's rows are kept in random order, so its first ones can stay.

        Args:
            arriving: The number of rows in the task.
            held: How many rows the reservoir has of each earlier task.
            capacity: The most rows that it can hold.
        """
        stream = np.random.default_rng(int(torch.randint(2**62, ())))
        size = min(capacity, self.seen + arriving)
        new = int(stream.hypergeometric(arriving, self.seen, size))
        self.seen += arriving
        old = stream.multivariate_hypergeometric(held, min(size - new, sum(held)))
        return [*old.tolist(), new]

"""All that a strategy is shown of the task that is being learned."""

from dataclasses import dataclass

from torch import Tensor

from cl_orl.algos.dynamics.world import World
from cl_orl.core.batch import Batch
from cl_orl.strategies.base.memory import Memory


@dataclass(frozen=True, eq=False)
class Task:
    """The task being learned. It is all that a strategy is shown of the sequence."""

    index: int
    """Its place in the sequence, which is also its head."""
    count: int
    """The length of the sequence."""
    data: Batch
    """Its whole dataset, in time order."""
    episodes: Tensor
    """The episode of each row of `data`."""
    steps: int
    """The updates that it gets."""
    budget: int
    """How many of its rows to keep as it ends: `--memory`, or its equal share of `memory_total`.

    It is at least 1, and no more than `data` has.
    """
    replay_batch: int
    """The most rehearsed rows that may join an update."""
    earlier: Memory | None = None
    """Every row of every earlier task, for a strategy with `sees_earlier_tasks`."""
    begin_steps: int = 0
    """The first updates of each phase of a new task, in which only its own heads move."""
    world: World | None = None
    """Gives its dynamics model, and its observations' raw units."""
    memory_total: int | None = None
    """Under `--memory-total`, the most rows that may be kept of all tasks together."""
    description: str = ""
    """The `description` that its entry in the sequence has, or else its name."""

    @property
    def is_last(self) -> bool:
        """Whether it is the last task of the sequence."""
        return self.index == self.count - 1

"""The returns that a task's scores of 0 and 100 stand for."""

from typing import NamedTuple

from cl_orl.envs.antmaze import AntMaze
from cl_orl.envs.behaviour import behaviours, mean_return
from cl_orl.envs.families import FAMILIES
from cl_orl.tasks.task_source import TaskSource

EPISODES = 50
"""How many a measured reference is the mean of."""
_MEASURED = ("idle", "random", "expert")


class References(NamedTuple):
    """The returns that a score of 0 and a score of 100 stand for."""

    random: float
    """The return of random actions or, for `measured_idle`, the higher one of doing nothing."""
    expert: float
    source: str
    """`given`, `d4rl`, `minari`, `measured`, `measured_idle`, or `success` for success rates."""

    @classmethod
    def measured(cls, idle: float, random: float, expert: float) -> "References | None":
        """The scale whose zero needs no learning, unless the expert does no better than that."""
        source = "measured_idle" if idle > random else "measured"
        return cls(max(idle, random), expert, source) if max(idle, random) < expert else None


def references_of(task_source: TaskSource) -> References | None:
    entry, source, task = task_source.entry, task_source.source, task_source.task
    if task_source.env is None:
        return None
    if entry.references:
        return References(*entry.references, "given")
    if task_source.env.scores_success:
        return References(0.0, 1.0, "success")
    if isinstance(task_source.env, AntMaze):
        return References(0.0, 1.0, "d4rl")
    if source and source.references:
        # They hold only in the data's own task.
        own = (str(task) == source.task and not task.is_changed) if task else not entry.env
        if own:
            return References(*source.references, str(source.scale))
    if task is None:
        return None
    if not task.is_changed and task.references:
        return References.measured(*(task.references[name] for name in _MEASURED))
    if not FAMILIES[task.family].one_policy:
        return None
    returns = (mean_return(task, behaviours(task, name)[0], EPISODES) for name in _MEASURED)
    return References.measured(*returns)

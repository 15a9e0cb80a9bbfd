"""A sequence of tasks, each with its environment and its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from cl_orl.data import generation
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Environment
from cl_orl.envs.families import FamilyTask
from cl_orl.errors import UsageError
from cl_orl.tasks.sequence_file import SequenceFile, TaskEntry


@dataclass(frozen=True, eq=False)
class SequenceTask:
    name: str
    env: Environment
    read: Callable[[], Transitions]
    """Reads the data anew, so that a long sequence holds one dataset at a time."""
    provenance: dict[str, Any]

    def load(self) -> Transitions:
        data = self.read()
        if data.fingerprint() != self.provenance["sha256"]:
            raise UsageError(f"The data of {self.name} changed during the run. Restore it.")
        return data

    def score(self, mean_return: float) -> float:
        """A return on the scale where random actions get 0 and the expert 100."""
        low, high = self.provenance["random_return"], self.provenance["expert_return"]
        return float(100.0 * (mean_return - low) / (high - low))


def choose_tasks(sequence: SequenceFile, numbers: Sequence[int] | None) -> list[TaskEntry]:
    """The sequence's entries, or those of its family that `--tasks` names."""
    own = {FamilyTask.parse(entry.task): entry for entry in sequence.tasks}
    if numbers is None:
        return sequence.tasks
    families = {task.family for task in own}
    recipes = {entry.model_copy(update={"task": ""}) for entry in sequence.tasks}
    if len(families) > 1 or len(recipes) > 1:
        raise UsageError(
            f"--tasks needs a sequence of one family and one kind of data, and {sequence.name} "
            "mixes them. Put its tasks in the order that you want in a sequence file."
        )
    (family,), (recipe,) = families, recipes
    tasks = [FamilyTask.parse(f"{family}:{number}") for number in numbers]
    return [recipe.model_copy(update={"task": str(task)}) for task in tasks]


def prepare(entries: Sequence[TaskEntry]) -> list[SequenceTask]:
    """Get every task's data, so that whatever is wrong shows before training."""
    return list(map(cache(_prepare), entries))


def _prepare(entry: TaskEntry) -> SequenceTask:
    task = FamilyTask.parse(entry.task)
    read = partial(generation.cached, task, entry.generate, entry.episodes)
    data = read()
    provenance = {
        "task": str(task),
        "origin": "generated",
        "quality": entry.generate,
        "sha256": data.fingerprint(),
        "transitions": len(data),
        "episodes": len(data.returns),
        "mean_return": float(data.returns.mean()),
        "random_return": task.references["random"],
        "expert_return": task.references["expert"],
    }
    return SequenceTask(str(task), task.env, read, provenance)

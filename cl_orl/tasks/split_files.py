"""`cl-orl data split`: one dataset as a folder of tasks."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_orl.data.transitions import Transitions
from cl_orl.envs.antmaze import AntMaze
from cl_orl.envs.families import FamilyTask, family_file
from cl_orl.envs.physics import Physics
from cl_orl.errors import UsageError, unknown_name
from cl_orl.tasks import splitter
from cl_orl.tasks.export import Written, write_sequence
from cl_orl.tasks.facts import MEASURED
from cl_orl.tasks.inspection import task_source_for
from cl_orl.tasks.references import references_of
from cl_orl.tasks.sequence_file import MOST_TASKS, Part
from cl_orl.tasks.task_source import TaskSource

SPLITS = ("goal", "direction", "speed", "return", "time", "kmeans", "column")


def write_split(
    source: str,
    task: str | None,
    by: str,
    into: int | None,
    values: str | None,
    folder: Path,
    column: str | None = None,
    columns: Mapping[str, Sequence[str]] = {},
) -> Path:
    """Split one dataset, recorded in `task`, into tasks. Return the sequence file.

    `column` is the one to split by, and `columns` gives a table's columns their roles.
    """
    if (by := by.lower()) not in SPLITS:
        raise unknown_name("way to split", by, SPLITS)
    if into is not None and not 1 <= into <= MOST_TASKS:
        raise UsageError(f"--into cannot be {into}: use 1 to {MOST_TASKS}.")
    if by == "column" or column is not None:
        usable = (by, into, values) == ("column", None, None) and column is not None
    elif by in ("direction", "speed"):
        usable = into is None and (values is not None or by == "direction")
    else:
        usable = (into is None) != (values is None) and (by == "goal" or values is None)
    if not usable:
        needs = {"goal": "--values or --into", "direction": "--values", "speed": "--values"}
        needs["column"] = "--column NAME"
        raise UsageError(f"--by {by} takes {needs.get(by, '--into')}, and only that.")
    numbers = _numbers(values or "")
    task_source = task_source_for(source, task, columns)
    data = task_source.read()
    task_source = task_source.fitted_to(data)
    if column is not None:
        tasks, by = _by_column(task_source, data, column), column
    elif by == "goal":
        tasks = _by_goal(task_source, data, numbers, into)
    elif into is None:
        tasks = _by_reward(task_source, data, by, numbers)
    else:
        tasks = _by_rows(task_source, data, by, into)
    return write_sequence(f"{Path(source).stem}_by_{by}", tasks, folder)


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(word) for word in re.split(r"[\s,;()\[\]]+", text) if word]
    except ValueError as error:
        raise UsageError(f"--values takes numbers, such as 1,2.5: {error}.") from None
    if len(numbers) > MOST_TASKS or not all(map(math.isfinite, numbers)):
        raise UsageError(f"--values takes at most {MOST_TASKS} finite numbers.")
    return numbers


def _simulator(task_source: TaskSource) -> dict[str, Any]:
    """The entry of the task that the data was recorded in."""
    entry: dict[str, Any] = (
        {"task": str(task_source.task)} if task_source.task else task_source.description
    )
    references = references_of(task_source)
    if references and references.source not in (*MEASURED, "success"):
        entry["references"] = references[:2]
    return entry


def _by_rows(task_source: TaskSource, data: Transitions, by: Any, parts: int) -> Iterator[Written]:
    assigned = splitter.assign(data, by, parts)
    for index in range(parts):
        part = splitter.part_of(data, assigned, Part(by=by, index=index, of=parts))
        yield {"name": f"{by} {index}", **_simulator(task_source)}, part


def _by_column(task_source: TaskSource, data: Transitions, column: str) -> Iterator[Written]:
    assigned, values = splitter.by_column(data, column)
    for index, value in enumerate(values):
        name = " ".join(f"{column} {value}".split())[:200]
        yield {"name": name, **_simulator(task_source)}, data.subset(assigned == index)


def _by_goal(
    task_source: TaskSource, data: Transitions, numbers: list[float], count: int | None
) -> Iterator[Written]:
    if count is None and (len(numbers) % 2 or not numbers):
        raise UsageError('--values takes an x and a y for each goal, such as "0,8 8,8".')
    if task_source.env is not None and not isinstance(task_source.env, AntMaze):
        raise UsageError("--by goal needs an antmaze --task, or data without a simulator.")
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    for goal in splitter.collectors_goals(data, count) if count else pairs:
        entry: dict[str, Any] = {"name": "goal {:g},{:g}".format(*goal)}
        if task_source.task:
            entry |= {"task": str(task_source.task), "params": {"goal": goal}}
            FamilyTask.parse(entry["task"], entry["params"]).env  # noqa: B018  (checks the goal)
        yield entry, splitter.relabel_goal(data, goal)


def _by_reward(
    task_source: TaskSource, data: Transitions, by: str, numbers: list[float]
) -> Iterator[Written]:
    if task_source.task is None:
        raise UsageError(f"--by {by} needs the --task that the data was recorded in.")
    family = task_source.task.family
    if family.startswith("cheetah_"):
        family = "cheetah_dir" if by == "direction" else "cheetah_vel"
    key = "velocity" if by == "speed" else "goal" if family == "ant_dir" else "direction"
    built_in = [parameters.get(key) for parameters in family_file(family, "tasks")]
    recorded_in = task_source.task.parameters
    physics = {name: recorded_in[name] for name in Physics._fields if recorded_in.get(name, 1) != 1}
    for value in numbers or ([0.0, math.pi] if key == "goal" else [1.0, -1.0]):
        # A built-in task with this value brings its reference returns.
        task = FamilyTask.parse(f"{family}:0", {key: value} | physics)
        task = FamilyTask(family, built_in.index(value), physics) if value in built_in else task
        entry = {"name": f"{by} {value:g}", "task": str(task), "params": dict(task.changes)}
        yield entry, splitter.relabel_reward(data, task_source.task.env, task.env)

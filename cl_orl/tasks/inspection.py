"""One dataset, opened and described."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_orl.data.loading import read_dataset
from cl_orl.data.transitions import Transitions
from cl_orl.envs.action_bounds import clipping_note
from cl_orl.tasks.horizon_check import horizon_note
from cl_orl.tasks.metaworld_files import is_of_v2
from cl_orl.tasks.physics_check import replay_errors
from cl_orl.tasks.plan import Plan, simulator_keys
from cl_orl.tasks.sequence_file import SequenceFile, TaskEntry
from cl_orl.tasks.sources import locate
from cl_orl.tasks.task_source import TaskSource


def load_dataset(
    source: Any, task: str | None = None, columns: Mapping[str, str | Sequence[str]] = {}
) -> Transitions:
    """Read a dataset, and return its transitions, repaired and in time order.

    Observations and actions stay in the units in which they were recorded.

    Args:
        source: A file, a folder, a D4RL or Minari id, or data in memory, such as a dictionary of
            arrays or a pandas frame.
        task: The simulator that it was recorded in, such as `hopper:0` or `Pendulum-v1`. Its time
            limit makes the repairs more reliable.
        columns: For a table, the names of the columns that have each role, as in `{"observations":
            ["level", "flow"], "actions": "valve"}`.
    """
    if task is None:
        return read_dataset(locate(source, Path()).readable, columns=_checked_columns(columns))
    return task_source_for(source, task, columns).read()


def _checked_columns(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    entry = {"data": "any", "columns": dict(columns)}
    own = SequenceFile.check({"name": "any", "tasks": [entry]}, "the columns").tasks[0].columns
    return {str(role): names for role, names in own.items()}


def task_source_for(source: Any, task: str | None, columns: Mapping[str, Any] = {}) -> TaskSource:
    keys: dict[str, Any] = {"columns": _checked_columns(columns), **simulator_keys(task)}
    entry = TaskEntry.model_construct(data=source, **keys)
    return TaskSource.of(entry, Plan("", [entry], Path()))


def inspect_dataset(
    source: Any, task: str | None = None, columns: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """What `cl-orl data inspect` prints."""
    task_source = task_source_for(source, task, columns) if task else None
    data = task_source.read() if task_source else load_dataset(source, columns=columns)
    returns = data.returns
    facts: dict[str, Any] = {
        "format": data.format,
        "generated": data.generated,
        "episodes": len(returns),
        "transitions": len(data),
        "terminals": int(data.terminals.sum()),
        "observation_size": data.observations.shape[1],
        "action_size": data.actions.shape[1],
        "mean_return": float(returns.mean()),
        "repairs": list(data.repairs),
    }
    if task_source is None or task_source.env is None:
        return facts
    env = task_source.env
    notes = clipping_note(data.actions, env.action_bounds), horizon_note(data, env)
    facts["repairs"] += filter(None, notes)
    task_source = task_source.fitted_to(data)
    assert task_source.env is not None
    facts |= replay_errors(data, task_source.env)._asdict()
    if task_source.task and task_source.task.inertia:
        facts["inertia"] = task_source.task.inertia
    return facts | ({"is_metaworld_v2": True} if is_of_v2(data, env) else {})

"""Writing tasks out as a folder of data files, with a sequence file that names them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cl_orl.data import own_files
from cl_orl.data.transitions import Transitions
from cl_orl.errors import UsageError
from cl_orl.files import atomic, writing
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.task_source import TaskSource

Written = tuple[dict[str, Any], Transitions]
"""A task's entry, without its `data`, and that data."""


def write_generated(plan: Plan, folder: Path) -> Path:
    settings = (TaskSource.of(entry, plan) for entry in plan.entries)
    return write_sequence(
        plan.name, ((simulator_entry(each), each.read()) for each in settings), folder
    )


def simulator_entry(task_source: TaskSource) -> dict[str, Any]:
    """The task's entry, without the keys that say where its data comes from."""
    keys = {"name", "task", "params", "env", "env_kwargs", "horizon", "goal", "references"}
    keys |= {"score", "description"}
    entry = task_source.entry.model_dump(include=keys, exclude_defaults=True)
    if task_source.task and task_source.entry.params_file:
        entry["params"] = dict(task_source.task.changes)
    return entry


def write_sequence(name: str, tasks: Iterable[Written], folder: Path) -> Path:
    sequence, entries, written = folder / "sequence.json", [], []
    with writing(folder):
        if sequence.exists() or any(folder.glob("task-*.hdf5")):
            raise UsageError(f"{folder} holds a sequence already. Use another --out.")
        try:
            for index, (entry, data) in enumerate(tasks):
                folder.mkdir(parents=True, exist_ok=True)
                written.append(folder / f"task-{index}.hdf5")
                own_files.write(written[-1], data)
                entries.append({k: v for k, v in entry.items() if v} | {"data": written[-1].name})
            with atomic(sequence) as scratch:
                text = json.dumps({"name": name[:200], "tasks": entries}, indent=2)
                scratch.write_text(text + "\n", encoding="utf-8")
        except BaseException:
            for path in written:  # Half a sequence would only block the next try.
                path.unlink(missing_ok=True)
            raise
    return sequence

"""From `--dataset`, `--tasks` and `--source` to task entries, without opening any data."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cl_orl.data.catalogue import d4rl_files, is_minari_id, usual_spelling
from cl_orl.errors import UsageError, unknown_name
from cl_orl.tasks import macaw
from cl_orl.tasks.sequence_file import SequenceFile, TaskEntry, built_in_sequences, read_json

Dataset = str | os.PathLike[str] | Mapping[str, Any]
"""A name, an id, a sequence file, or such a file's content."""
_SOURCES = ("generated", "official", "none")
_SIMULATOR = re.compile(r"[\w.]{2,}:[\w/-]+|(\w+/)?[A-Z][\w-]*-v\d+")
"""A family's task, or a Gymnasium id. One in lower case is likelier a misspelt D4RL id."""
_OF_DATA = {"data", "generate", "transitions", "columns", "part", "relabel"}


@dataclass(frozen=True)
class Plan:
    """A sequence's tasks and where their data is to come from, before any is read."""

    name: str
    entries: list[TaskEntry]
    """None has both `data` and `generate`."""
    folder: Path
    """Where relative paths start."""
    data_dir: Path | None = None
    is_macaw: bool = False
    """Whether its files are MACAW's own."""


def make_plan(
    dataset: Dataset,
    tasks: Sequence[int] | None = None,
    source: str | None = None,
    data_dir: Path | None = None,
) -> Plan:
    source = source and source.lower()
    if source not in (None, *_SOURCES):
        raise unknown_name("source", source, _SOURCES)
    if data_dir is not None and not (data_dir := data_dir.expanduser().absolute()).is_dir():
        raise UsageError(f"--data-dir must be a folder, and {data_dir} is not.")
    content, path, is_id = _find(dataset)
    if path and macaw.is_configuration(content):
        if source in ("generated", "none"):
            raise UsageError(f"{path} names MACAW's files. Generated data has built-in names.")
        entries = macaw.from_configuration(content, path, tasks, data_dir)
        sequence = SequenceFile.check({"name": path.stem, "tasks": entries}, path)
        return Plan(sequence.name, sequence.tasks, path.parent, data_dir, is_macaw=True)
    if isinstance(content, Mapping):
        content = {"name": path.stem if path else "sequence", **content}
    sequence = SequenceFile.check(content, path or "the sequence")
    entries = sequence.tasks if tasks is None else _choose(sequence, tasks)
    folder = path.parent if path else Path.cwd()
    if source == "none":
        bare = {id(entry): _without_data(entry, sequence.name) for entry in entries}
        return Plan(sequence.name, [bare[id(entry)] for entry in entries], folder)
    if (source or ("official" if is_id or data_dir else "generated")) == "generated":
        if source and not all(entry.generate for entry in entries):
            raise UsageError(f"{sequence.name} has no generated data. Leave out --source.")
        # A repeated task stays one object, which is prepared once.
        copies = {id(e): e.model_copy(update={"data": None}) for e in entries if e.generate}
        return Plan(sequence.name, [copies.get(id(e), e) for e in entries], folder, data_dir)
    if all(e.data is None and str(e.task).partition(":")[0] in macaw.STEMS for e in entries):
        entries = [macaw.official(entry, data_dir) for entry in entries]
        return Plan(sequence.name, entries, folder, data_dir, is_macaw=True)
    if all(e.data is None and str(e.task).startswith("metaworld:") for e in entries):
        from cl_orl.tasks.metaworld_files import recorded_entry  # It imports the simulators.

        return Plan(sequence.name, [recorded_entry(e, data_dir) for e in entries], folder, data_dir)
    if all(entry.data is None for entry in entries):
        raise UsageError(
            f"These tasks of {sequence.name} have no official data. Use --source generated."
        )
    entries = [e if e.data is None else e.model_copy(update={"generate": None}) for e in entries]
    return Plan(sequence.name, entries, folder, data_dir)


def plan_of_simulators(dataset: Dataset, tasks: Sequence[int] | None = None) -> Plan:
    """The tasks of a sequence, or the one that a simulator's name gives, without any data."""
    content, path, _ = _find(dataset)
    if isinstance(content, Mapping):
        content = {"name": path.stem if path else "sequence", **content}
    sequence = SequenceFile.check(content, path or "the sequence")
    chosen = sequence.tasks if tasks is None else _choose(sequence, tasks)
    unread = [entry.model_copy(update={"data": None}) for entry in chosen]
    return Plan(sequence.name, unread, path.parent if path else Path.cwd())


def _without_data(entry: TaskEntry, sequence: str) -> TaskEntry:
    if not (entry.task or entry.env):
        raise UsageError(f"--source none needs a `task` or an `env` in each entry of {sequence}.")
    return TaskEntry(**entry.model_dump(exclude_unset=True, exclude=_OF_DATA))


def simulator_keys(task: str | None) -> dict[str, str]:
    """The key of a task entry that names this family's task or Gymnasium environment."""
    from cl_orl.envs.families import FAMILIES  # It imports the simulators.

    if task is None:
        return {}
    is_named = task.lower().startswith("metaworld:")
    is_family = is_named or task.lower() in FAMILIES or task.rpartition(":")[2].isdecimal()
    return {"task" if is_family else "env": task}


def _find(dataset: Dataset) -> tuple[Any, Path | None, bool]:
    """The sequence's content, its file, and whether it was given as an official id."""
    if isinstance(dataset, Mapping):
        return dataset, None, False
    name, built_in = os.fspath(dataset), built_in_sequences()
    if not Path(name).expanduser().is_file():
        name = name.lower() if name.lower() in built_in else usual_spelling(name)
    path = built_in.get(name) or Path(name).expanduser().absolute()
    if name in d4rl_files():
        file = d4rl_files()[name]
        entry = {"data": name, "task": file.task or None, "generate": file.quality or None}
        return {"name": name, "tasks": [entry]}, None, True
    if path.is_file():
        return read_json(path), path, False
    if is_minari_id(name):
        return {"name": name, "tasks": [{"data": name}]}, None, True
    if isinstance(dataset, str) and _SIMULATOR.fullmatch(dataset):
        return {"name": dataset, "tasks": [simulator_keys(dataset)]}, None, False
    if path.suffix or len(Path(name).parts) > 1:
        raise UsageError(f"There is no sequence file {name}. Check the path of --dataset.")
    raise unknown_name("dataset", name, [*built_in, *d4rl_files()])


def _choose(sequence: SequenceFile, numbers: Sequence[int]) -> list[TaskEntry]:
    """A family's tasks by their numbers. In any other sequence, numbers are positions."""
    entries, by_task = sequence.tasks, {entry.task: entry for entry in sequence.tasks}
    families = {entry.task and entry.task.partition(":")[0] for entry in entries}
    are_numbered = all(str(entry.task).partition(":")[2].isdecimal() for entry in entries)
    if len(families) > 1 or not are_numbered or len(by_task) < len(entries):
        if max(numbers) >= len(entries):
            raise UsageError(f"--tasks: {sequence.name} has tasks 0 to {len(entries) - 1}.")
        return [entries[number] for number in numbers]
    (family,) = families
    recipes = {(entry.generate, entry.transitions) for entry in entries}
    keys = {"task", "generate", "transitions", "data"}
    plain = all(entry.generate and entry.model_fields_set <= keys for entry in entries)
    chosen = []
    for task in (f"{family}:{number}" for number in numbers):
        if task not in by_task and not (plain and len(recipes) == 1):
            raise UsageError(f"--tasks: {sequence.name} has only {', '.join(map(str, by_task))}.")
        other = {"task": task, "data": None}
        chosen.append(by_task.get(task) or entries[0].model_copy(update=other))
    return chosen

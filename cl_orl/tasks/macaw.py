"""MACAW's data folders and task configurations (Mitchell et al., 2021), as task entries."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from cl_orl.errors import UsageError, unknown_name
from cl_orl.tasks.sequence_file import Part, TaskEntry
from cl_orl.validation import checked

STEMS = {
    "cheetah_dir": "cheetah_dir",
    "cheetah_vel": "cheetah_vel",
    "ant_dir": "ant_dir",
    "walker_dir": "walker_param",
}
_THIRDS = ("random", "medium", "expert")
_WHERE = "https://drive.google.com/drive/folders/1kJEAYNWBYRD4ZIE3Ww0epXGM2VGelrQC"


class Configuration(BaseModel):
    """One of MACAW's task configuration files."""

    env: str
    train_tasks: list[int]
    test_tasks: list[int] = []
    task_paths: str
    train_buffer_paths: str
    test_buffer_paths: str | None = None


def is_configuration(content: Any) -> bool:
    return isinstance(content, dict) and bool({"train_buffer_paths", "task_paths"} & set(content))


def from_configuration(
    content: Any, path: Path, numbers: Sequence[int] | None, data_dir: Path | None
) -> list[TaskEntry]:
    """Its training tasks, or those in `numbers`, each with its whole buffer."""
    config = checked(Configuration.model_validate, content, lambda key: f"In {path}, {key}")
    family = {"walker_params": "walker_dir"}.get(config.env, config.env)
    if family not in STEMS:
        raise unknown_name(f"env in {path}:", family, STEMS)
    # MACAW's own paths start at its checkout, one level above the configuration.
    roots = [data_dir] if data_dir else [path.parent, path.parent.parent]
    entries = []
    for number in numbers or config.train_tasks:
        held_out = number in config.test_tasks and config.test_buffer_paths
        buffers = held_out or config.train_buffer_paths
        entries.append(_entry(family, number, buffers, config.task_paths, roots))
    return entries


def official(entry: TaskEntry, data_dir: Path | None) -> TaskEntry:
    """A generated entry's stand-in from MACAW's files.

    A buffer is one agent's whole training, so the quality picks its first, second or last third.
    """
    family, _, number = str(entry.task).partition(":")
    if entry.generate not in _THIRDS:
        raise UsageError(f"MACAW has no {entry.generate} data. Use --source generated.")
    if entry.part:
        raise UsageError(
            f"A quality is a part of MACAW's file. For `part`, give {entry.task} its `data`."
        )
    buffers = f"buffers_{STEMS[family]}_train_{{}}_sub_task_0.hdf5"
    tasks = f"env_{STEMS[family]}_train_task{{}}.pkl"
    found = _entry(family, int(number), buffers, tasks, [data_dir] if data_dir else [])
    part = Part(by="time", index=_THIRDS.index(entry.generate), of=3)
    kept = {key: getattr(entry, key) for key in ("name", "params", "params_file", "references")}
    return found.model_copy(update={key: own for key, own in kept.items() if own} | {"part": part})


def _entry(family: str, number: int, buffers: str, tasks: str, roots: list[Path]) -> TaskEntry:
    def find(template: str, needed: bool) -> str | None:
        path = template.replace("{}", str(number))
        name = PurePosixPath(path).name
        places = (name, f"{family}/{name}", f"macaw_offline_data/{family}/{name}", path)
        found = next((root / p for root in roots for p in places if (root / p).is_file()), None)
        if found is None and needed:
            folder = roots[0] / family if roots else "a folder"
            raise UsageError(
                f"MACAW's file {name} is missing. Download it from {_WHERE} into {folder} and "
                "name that folder with --data-dir, or use a built-in name with --source generated."
            )
        return str(found.absolute()) if found else None

    # The other families' parameters are built in, but MACAW's walkers are not cl-orl's.
    data, params = find(buffers, needed=True), find(tasks, needed=family == "walker_dir")
    return TaskEntry(task=f"{family}:{number}", data=data, params_file=params)

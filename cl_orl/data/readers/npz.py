"""NumPy archives: OGBench's, imitation's, Stable Baselines', and plain ones with the usual keys."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from cl_orl.data.readers import pickles
from cl_orl.data.rows import DataError, Rows, check_size, from_columns, from_episodes, known_keys
from cl_orl.envs.base import Array

_OGBENCH_INFOS = ("qpos", "qvel", "button_states")
_TASK = re.compile(r"[a-z-]+-v[123](?=[/.])")
"""A folder or a file that is named after a task of Meta-World."""


def read(path: Path) -> Rows:
    columns = _arrays(path)
    if (episodes := _episodes(columns)) is not None:
        return from_episodes(episodes, "trajectories")
    if {"obs", "acts", "indices", "terminal"} <= columns.keys():
        return _imitation(columns)
    # Stable Baselines has a start flag for each row, where others have an index for each episode.
    has_start_flags = "episode_starts" in columns and (
        np.shape(columns["episode_starts"]) == np.shape(columns.get("rewards", 0))[:1]
    )
    if has_start_flags and "terminals" not in known_keys(columns):
        # It does not say why an episode ended, just as old Gym's `done` does not.
        starts = columns["episode_starts"]
        return from_columns(columns | {"dones": np.append(starts[1:], True)}, "stable_baselines")
    return _ogbench(columns) if _is_ogbench(columns) else from_columns(columns, "npz")


def episode_files(folder: Path) -> list[Path]:
    """The archives in and below a folder, in the order of the numbers in their paths."""

    def by_number(path: Path) -> list[Any]:
        parts = re.split(r"(\d+)", path.relative_to(folder).as_posix())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    # An archive from a Mac has a hidden twin of each file.
    return sorted(folder.rglob("[!.]*.[nN][pP][zZ]"), key=by_number)


def read_episodes(folder: Path, files: list[Path]) -> Rows:
    """The rows of these files in the folder, each of which is one episode."""
    names = [path.relative_to(folder).as_posix() for path in files]
    if len(tasks := {task for name in names for task in _TASK.findall(name)}) > 1:
        first, second, *_ = sorted(tasks)
        raise DataError(f"it has episodes of both {first} and {second}. Name one task's folder")
    episodes, size = [], 0
    for path, name in zip(files, names, strict=True):
        try:
            episodes.append(columns := _arrays(path))
        except (DataError, BadZipFile, EOFError, zlib.error) as error:
            raise DataError(f"{name} cannot be read: {error}") from None
        check_size(size := size + sum(getattr(x, "nbytes", 0) for x in columns.values()))
    return from_episodes(episodes, "npz_folder", names)


def _arrays(path: Path) -> dict[str, Any]:
    """By key. An array of objects is a list, or None if it holds more than arrays and numbers."""
    with ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        keys = {name.removesuffix(".npy"): name for name in archive.namelist()}
        return {
            f"infos/{key}" if key in _OGBENCH_INFOS else key: _array(archive, name, key)
            for key, name in keys.items()
        }


def _array(archive: ZipFile, name: str, key: str) -> Any:
    with archive.open(name) as member:
        try:
            return np.lib.format.read_array(member, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error) and name != key:
                raise DataError(f"{key!r} is damaged or cut off") from None
        member.seek(0)
        with suppress(DataError):
            return pickles.load_from(member)
    return None  # It is refused by name, if it is needed.


def _episodes(columns: dict[str, Any]) -> list[Any] | None:
    """The episodes, if they are stored as one list of them, or as a list under each key."""
    lists = {key: value for key, value in columns.items() if isinstance(value, list) and value}
    if not (keys := known_keys(columns)):
        return next((x for x in lists.values() if isinstance(x[0], dict)), None)
    if not (
        {*keys.values()} <= lists.keys()
        and np.ndim(lists.get(keys.get("rewards", keys.get("terminals", "")), [0])[0])
    ):
        return None
    if len({len(lists[key]) for key in keys.values()}) > 1:
        raise DataError("its keys hold different numbers of episodes")
    parts = zip(*(lists[key] for key in keys.values()), strict=True)
    return [dict(zip(keys.values(), episode, strict=True)) for episode in parts]


def _imitation(columns: dict[str, Array]) -> Rows:
    """Episodes start at `indices`, and each has one observation more than it has actions."""
    cuts, ended = columns["indices"], columns["terminal"]
    if cuts.dtype.kind not in "iu" or cuts.ndim != 1 or ended.shape != (len(cuts) + 1,):
        raise DataError("its 'indices' do not fit the episodes that 'terminal' lists")
    seen = np.split(columns["obs"], cuts + np.arange(1, len(ended)))
    keys: list[str] = ["acts", "rews"]
    parts = {key: np.split(columns[key], cuts) for key in keys if key in columns}
    episodes = [{key: own[number] for key, own in parts.items()} for number in range(len(ended))]
    for episode, observations, done in zip(episodes, seen, ended, strict=True):
        steps = len(episode["acts"])
        episode |= {"obs": observations, "dones": (np.arange(steps) == steps - 1) & bool(done)}
    return from_episodes(episodes, "imitation")


def _is_ogbench(columns: dict[str, Array]) -> bool:
    """Whether it has OGBench's keys and no other, since any other might hold the rewards."""
    keys = {key.lower() for key in columns if not key.startswith("infos/")}
    return keys - {"next_observations", "valids"} == {"observations", "actions", "terminals"}


def _ogbench(columns: dict[str, Array]) -> Rows:
    rows = from_columns(columns, "ogbench")
    # OGBench's `terminals` marks each episode's final state, which is not an absorbing one.
    rows.ends, rows.terminals = rows.terminals, np.zeros_like(rows.terminals)
    return rows

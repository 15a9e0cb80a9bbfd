"""HDF5 files of D4RL, MACAW, d3rlpy and Minari, told apart by their keys."""

from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from typing import Any

import h5py
import numpy as np

from cl_orl.data.episode_marks import marks_key
from cl_orl.data.readers import minari
from cl_orl.data.rows import (
    DataError,
    Rows,
    check_size,
    end_flags,
    find_keys,
    from_columns,
    from_episodes,
)


def read(file: h5py.File) -> Rows:
    if "num_episodes" in file and "columns" in file:
        return _d3rlpy_v2(file)
    if any(map(minari.is_episode, file)):
        return minari.read_hdf5(file)
    if "episode_terminals" in file or "discrete_action" in file:
        return _d3rlpy_v1(file)
    if "terminal_discounts" in file or ("obs" in file and "mc_rewards" in file):
        return _macaw(file)
    return from_columns(columns(file), "d4rl")


def columns(file: h5py.Group) -> dict[str, Any]:
    """A flat file's columns and its `infos`. Whatever else it holds is never read."""
    wanted = {key: file[key] for key in find_keys(list(file)).values()}
    if marks := marks_key(file):
        wanted[marks] = file[marks]
    if isinstance(file.get("infos"), h5py.Group):
        wanted |= dict(_leaves(file["infos"], "infos"))
    for key, item in wanted.items():
        if not isinstance(item, h5py.Dataset):
            raise DataError(f"{key!r} is a group, and not an array")
    check_size(sum(item.nbytes for item in wanted.values()))
    return {key: item[()] for key, item in wanted.items()}


def _leaves(group: h5py.Group, path: str) -> Iterator[tuple[str, h5py.Dataset]]:
    for key, item in group.items():
        if isinstance(item, Mapping):
            yield from _leaves(item, f"{path}/{key}")
        else:
            yield f"{path}/{key}", item


def _macaw(file: h5py.File) -> Rows:
    rows = from_columns(columns(file), "macaw")
    if "terminal_discounts" in file:
        # This is gamma ** (steps left), and so equals gamma at an episode's last step.
        gamma = float(file["discount_factor"][()]) if "discount_factor" in file else 0.99
        if gamma < 1:
            ends = np.abs(file["terminal_discounts"][()] - gamma) < (1 - gamma) / 4
            rows.ends = end_flags(rows, "terminal_discounts", ends)
    return rows


def _d3rlpy_v1(file: h5py.File) -> Rows:
    if "discrete_action" in file and file["discrete_action"][()]:
        raise DataError("'discrete_action' is set, and cl-orl learns continuous actions only")
    rows = from_columns(columns(file), "d3rlpy_v1")
    if "episode_terminals" in file:
        rows.ends = end_flags(rows, "episode_terminals", file["episode_terminals"][()])
    stored = rows.timeouts if rows.ends is None else rows.ends
    ends = ~np.append(rows.terminals[1:], False) if stored is None else stored
    early = rows.terminals & ~ends & np.append(rows.terminals[1:], False)
    rows.terminals[early] = False
    rows.report(early, "terminals came a row before their episode's end")
    return rows


def _d3rlpy_v2(file: h5py.File) -> Rows:
    episodes, size = [], 0

    def array(key: str) -> Any:
        nonlocal size
        if key not in file:
            parts = takewhile(file.__contains__, (f"{key}_{part}" for part in count()))
            if not (arrays := tuple(map(array, parts))):
                raise DataError(f"{key!r} is missing")
            return arrays
        item = file[key]
        check_size(size := size + item.nbytes)
        return item[()]

    for i in range(int(file["num_episodes"][()])):
        names = ("observations", "actions", "rewards", "terminated")
        episodes.append(d3rlpy_episode(*(array(f"{name}_{i}") for name in names)))
    return from_episodes(episodes, "d3rlpy_v2")


def d3rlpy_episode(
    observations: Any, actions: Any, rewards: Any, terminated: Any
) -> dict[str, Any]:
    terminals = np.zeros(len(actions), bool)
    terminals[-1:] = terminated
    seen = tuple(observations) if isinstance(observations, list) else observations
    return {"observations": seen, "actions": actions, "rewards": rewards, "terminated": terminals}

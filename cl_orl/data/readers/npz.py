"""NumPy archives: OGBench's, imitation's, Stable Baselines', and plain ones with the usual keys."""

from pathlib import Path

import numpy as np

from cl_orl.data.rows import DataError, Rows, check_size, from_columns, from_episodes, known_keys
from cl_orl.envs.base import Array

_OGBENCH_INFOS = ("qpos", "qvel", "button_states")


def read(path: Path) -> Rows:
    with np.load(path, allow_pickle=False) as archive:
        check_size(sum(member.file_size for member in archive.zip.infolist()))
        columns = {}
        for key in archive.files:
            try:
                columns[f"infos/{key}" if key in _OGBENCH_INFOS else key] = archive[key]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise DataError(f"{key!r} is damaged or cut off") from None
                columns[key] = np.array(None)  # refused by name, if it is needed
    if {"obs", "acts", "rews", "indices", "terminal"} <= columns.keys():
        return _imitation(columns)
    if "episode_starts" in columns and "terminals" not in known_keys(columns):
        # Stable Baselines does not say why an episode ended, just as old Gym's `done` does not.
        starts = columns["episode_starts"]
        return from_columns(columns | {"dones": np.append(starts[1:], True)}, "stable_baselines")
    return _ogbench(columns) if _is_ogbench(columns) else from_columns(columns, "npz")


def _imitation(columns: dict[str, Array]) -> Rows:
    """Episodes start at `indices`, and each has one observation more than it has actions."""
    cuts, ended = columns["indices"], columns["terminal"]
    if cuts.dtype.kind not in "iu" or cuts.ndim != 1 or ended.shape != (len(cuts) + 1,):
        raise DataError("its 'indices' do not fit the episodes that 'terminal' lists")
    seen = np.split(columns["obs"], cuts + np.arange(1, len(ended)))
    actions, rewards = (np.split(columns[key], cuts) for key in ("acts", "rews"))
    episodes = [
        {"obs": o, "acts": a, "rews": r, "dones": (np.arange(len(a)) == len(a) - 1) & bool(done)}
        for o, a, r, done in zip(seen, actions, rewards, ended, strict=True)
    ]
    return from_episodes(episodes, "imitation")


def _is_ogbench(columns: dict[str, Array]) -> bool:
    """Whether it has OGBench's keys and no other, since any other might hold the rewards."""
    keys = {key.lower() for key in columns if not key.startswith("infos/")}
    return keys - {"next_observations", "valids"} == {"observations", "actions", "terminals"}


def _ogbench(columns: dict[str, Array]) -> Rows:
    ends = columns[known_keys(columns)["terminals"]]
    rows = from_columns(columns | {"rewards": np.zeros(ends.shape)}, "ogbench")
    # OGBench's `terminals` marks each episode's final state, which is not an absorbing one.
    rows.ends, rows.terminals = rows.terminals, np.zeros_like(rows.terminals)
    rows.repairs.append("it has no rewards, so all are 0 unless a `goal` relabels them")
    return rows

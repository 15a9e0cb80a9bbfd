"""Robot demonstrations: robomimic's HDF5 files and LeRobot's folders. Images are left out."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cl_orl.data.readers.table_columns import ColumnMap, column_named
from cl_orl.data.rows import DataError, Rows, check_size, from_episodes

_LEROBOT_INFO = Path("meta", "info.json")
_LEROBOT_STATES = ("observation.state", "observation.environment_state")


def is_robomimic(file: h5py.File) -> bool:
    data = file.get("data")
    return isinstance(data, h5py.Group) and any(key.startswith("demo_") for key in data)


def read_robomimic(file: h5py.File, columns: ColumnMap) -> Rows:
    """Observations are the vectors under `obs`, in key order, or else the simulator's `states`."""
    if columns.keys() - {"observations"}:
        raise DataError("it is robomimic's, for which `columns` can only choose the observations")
    size = 0

    def read(item: h5py.Dataset) -> Any:
        nonlocal size
        check_size(size := size + item.nbytes)
        return item[()]

    def episode(demo: h5py.Group) -> dict[str, Any]:
        found = {key: read(demo[key]) for key in ("actions", "rewards") if key in demo}
        seen = demo.get("obs", {})
        names = [column_named(name, list(seen)) for name in columns.get("observations", [])]
        if names := names or sorted(key for key in seen if seen[key].ndim <= 2):
            for key in {"obs", "next_obs"} & demo.keys():
                found[key] = tuple(read(demo[key][name]) for name in names)
        elif "states" in demo:
            found["states"] = read(demo["states"])
        # `dones` is also set at each step in which the task is solved, while the recording goes on.
        found["dones"] = np.zeros(len(found.get("actions", ())), bool)
        found["dones"][-1:] = read(demo["dones"])[-1:].ravel() if "dones" in demo else False
        return found

    names = [key for key in file["data"] if key.startswith("demo_") and key[5:].isdecimal()]
    names.sort(key=lambda key: int(key[5:]))
    return from_episodes([episode(file["data"][name]) for name in names], "robomimic", names)


def is_lerobot(folder: Path) -> bool:
    return (folder / _LEROBOT_INFO).is_file()


def read_lerobot(folder: Path, columns: ColumnMap) -> Rows:
    """Versions 2 and 3 both have Parquet files under `data`, with a row for each frame."""
    from cl_orl.data.readers import tables

    try:
        features = json.loads((folder / _LEROBOT_INFO).read_bytes())["features"]
        names = [key for key, own in features.items() if own["dtype"] not in ("image", "video")]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise DataError(f"its {_LEROBOT_INFO} lists no features, as LeRobot 2's does") from None
    if not (files := sorted((folder / "data").rglob("[!.]*.parquet"))):
        raise DataError("it has no Parquet files under data/. Download those too")
    usual = {"actions": ["action"], "rewards": ["next.reward"], "terminals": ["next.done"]}
    usual |= {"observations": [*_LEROBOT_STATES], "episode": ["episode_index"]}
    present = {role: [name for name in own if name in names] for role, own in usual.items()}
    roles = {role: own for role, own in present.items() if own} | dict(columns)
    rows = tables.read(tables.read_parquet(files, names), "lerobot", roles)
    if "terminals" not in columns and rows.ends is not None:
        rows.terminals &= rows.ends  # Some datasets flag an episode's last two frames.
        rows.keys["terminals"] = "done"
    return rows

"""Minari datasets, read without Minari. Dictionary observations are joined in key order."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cl_orl.data.readers.hdf5_files import open_hdf5
from cl_orl.data.rows import DataError, Rows, check_size, from_episodes

_FILES = ("metadata.json", "main_data.hdf5")


def data_folder(path: Path) -> Path | None:
    """The folder with a dataset's files, given it, the dataset's folder or a file in it."""
    candidates = [path / "data", path] if path.is_dir() else [path.parent]
    if path.is_dir() or path.name in _FILES:
        return next(
            (folder for folder in candidates for name in _FILES if (folder / name).is_file()), None
        )
    return None


def metadata(folder: Path) -> dict[str, Any]:
    """A dataset's metadata, with the JSON that is nested in its strings parsed too."""
    try:
        if (folder / "metadata.json").is_file():
            content = dict(json.loads((folder / "metadata.json").read_bytes()))
        else:  # Before 0.5, Minari kept it in the attributes of the data file.
            with open_hdf5(folder / "main_data.hdf5") as file:
                content = {key: np.asarray(value).tolist() for key, value in file.attrs.items()}
        for key in ("env_spec", "eval_env_spec"):
            if isinstance(content.get(key), str):
                content[key] = json.loads(content[key])
    except (ValueError, TypeError) as error:
        raise DataError(f"its metadata is damaged ({error})") from None
    return content


def is_episode(key: str) -> bool:
    return key.startswith("episode_") and key[8:].isdecimal()


def read_hdf5(file: h5py.File) -> Rows:
    size = 0

    def read(item: Any) -> Any:
        nonlocal size
        if isinstance(item, h5py.Dataset):
            check_size(size := size + item.nbytes)
            return item[()]
        return _in_order({key: read(part) for key, part in item.items()})

    numbers = sorted(int(key[8:]) for key in file if is_episode(key))
    return from_episodes([_episode(read(file[f"episode_{n}"])) for n in numbers], "minari")


def read_arrow(folder: Path, format: str) -> Rows:
    try:
        import pyarrow.dataset
    except ImportError:
        raise DataError(f"it is stored as {format}, which needs `pip install pyarrow`") from None

    def read(column: Any) -> Any:
        if pyarrow.types.is_struct(column.type):
            return _in_order({field.name: read(column.field(field.name)) for field in column.type})
        if pyarrow.types.is_fixed_size_list(column.type):
            return read(column.flatten()).reshape(len(column), -1)
        return column.to_numpy(zero_copy_only=False)

    check_size(sum(path.stat().st_size for path in folder.glob("*/*")))
    episodes = []
    for number in sorted(int(path.name) for path in folder.iterdir() if path.name.isdecimal()):
        try:
            table = pyarrow.dataset.dataset(
                folder / str(number), format=format, ignore_prefixes=["_", ".", "metadata.json"]
            ).to_table()
        except pyarrow.ArrowInvalid:
            raise DataError(f"its episode {number} is damaged or cut off") from None
        columns = {name: read(table[name].combine_chunks()) for name in table.column_names}
        for name in {"actions", "rewards", "terminations", "truncations"} & columns.keys():
            columns[name] = columns[name][:-1]  # Padded to the length of the observations.
        episodes.append(_episode(columns))
    return from_episodes(episodes, "minari")


def _in_order(parts: dict[str, Any]) -> Any:
    """A tuple is stored as a dictionary whose keys are numbers, which must not sort as text."""
    numbers = {key: key.removeprefix("_index_") for key in parts}
    if parts and all(number.isdecimal() for number in numbers.values()):
        return tuple(parts[key] for key in sorted(parts, key=lambda key: int(numbers[key])))
    return parts


def _episode(stored: dict[str, Any]) -> dict[str, Any]:
    infos = stored.pop("infos", None)
    if isinstance(infos, Mapping):
        stored |= {f"infos/{k}": v for k, v in infos.items() if isinstance(v, np.ndarray)}
    return stored

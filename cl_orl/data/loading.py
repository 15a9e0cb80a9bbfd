"""Opening any dataset. A file's reader is chosen by its content, never by its name."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import h5py

from cl_orl.data import own_files
from cl_orl.data.readers import hdf5, minari, npz, objects, pickles, robots
from cl_orl.data.readers.hdf5_files import open_hdf5
from cl_orl.data.readers.table_columns import ColumnMap
from cl_orl.data.repair import repair
from cl_orl.data.rows import DataError, Rows
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Environment
from cl_orl.errors import UsageError

_NO_MEMORY = re.compile("memory allocation failed|allocate memory|out of memory", re.IGNORECASE)
_START = 4096
_WITH_COLUMNS = ("csv", "parquet", "frame", "lerobot", "robomimic")
_TABLE = re.compile(rb"[,;\t|]|\d\0? \0?[-\d]")
"""A separator, or a space between two numbers."""
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")
"""A tenth of random bytes are such characters, and text has at most a stray one."""


def read_dataset(
    source: Any, env: Environment | None = None, columns: Mapping[str, Sequence[str]] = {}
) -> Transitions:
    """The transitions in a file, a folder or an object. They were recorded in `env`.

    `columns` says which columns of a table have which role.
    """
    is_path = isinstance(source, str | os.PathLike)
    with naming(source if is_path else "the data"):
        stored = _read_path(Path(source), columns) if is_path else _read_object(source, columns)
        if columns and stored.format not in _WITH_COLUMNS:
            raise DataError("`columns` is for tables, LeRobot and robomimic. Leave it out")
        return stored if isinstance(stored, Transitions) else repair(stored, env)


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Say which file a failure to read was about."""
    try:
        yield
    except DataError as error:
        raise UsageError(f"Cannot use {source}: {error}.") from None
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot read {source}: {os.strerror(error.errno or 0)}.") from None
    except (
        MemoryError,
        OSError,
        KeyError,
        RuntimeError,
        EOFError,
        BadZipFile,
        zlib.error,
    ) as error:
        # HDF5 and zlib tell a lack of memory only in words.
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise UsageError(
                f"Cannot use {source}: it does not fit in this machine's memory. Use a part of "
                "it, or a machine with more."
            ) from None
        raise UsageError(
            f"Cannot use {source}: it is damaged or cut off ({error}). If a program is still "
            "writing it, let that finish. Otherwise copy or download it again."
        ) from None


def _read_object(source: Any, columns: ColumnMap) -> Rows | Transitions:
    if type(source).__name__ == "DataFrame" and hasattr(source, "iloc"):
        from cl_orl.data.readers import tables  # Importing pandas takes a moment.

        return tables.read(tables.Table.of(source), "frame", columns)
    return source if isinstance(source, Transitions) else objects.read(source)


def _read_table(path: Path, start: bytes, columns: ColumnMap) -> Rows | None:
    """The rows of a CSV or Parquet file that starts with these bytes, or None for another file."""
    is_parquet, is_gzip = start.startswith(b"PAR1"), start.startswith(b"\x1f\x8b")
    if is_gzip:
        with gzip.open(path) as stream:
            start = stream.read(_START)
    text = start.decode(json.detect_encoding(start), "ignore")
    if not is_parquet and (
        len(_CONTROL.findall(text)) > len(text) / 20 or not _TABLE.search(start)
    ):
        return None

    from cl_orl.data.readers import csv_files, tables

    if is_parquet:
        return tables.read(tables.read_parquet([path]), "parquet", columns)
    return tables.read(csv_files.read(path, columns, is_gzip=is_gzip), "csv", columns)


def _read_path(path: Path, columns: ColumnMap) -> Rows | Transitions:
    if robots.is_lerobot(path):
        return robots.read_lerobot(path, columns)
    if (folder := minari.data_folder(path)) is not None:
        stored_as = minari.metadata(folder).get("data_format", "hdf5")
        if stored_as in ("arrow", "parquet"):
            return minari.read_arrow(folder, stored_as)
        path = folder / "main_data.hdf5"
    if path.is_dir():
        if files := npz.episode_files(path):
            return npz.read_episodes(path, files)
        raise DataError(
            "it is a folder, and not Minari's, LeRobot's or one of NPZ episodes. Name the data "
            "file in it"
        )
    with path.open("rb") as stream:
        start = stream.read(_START)
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            if robots.is_robomimic(file):
                return robots.read_robomimic(file, columns)
            return own_files.read(file) if own_files.is_own(file) else hdf5.read(file)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError("it is a spreadsheet's own file. Save the sheet as CSV")
    if start.startswith(b"PK"):
        return npz.read(path)
    if start.startswith((b"\x80", b"(lp", b"(dp", b"]q", b"}q")) or b"'descr': '|O'" in start[:64]:
        return objects.read(pickles.load(path))
    if start.startswith(b"version https://git-lfs"):
        raise DataError("it is a Git LFS pointer, and not the data. Run `git lfs pull`")
    if path.suffix.lower() == ".json":
        raise DataError("it is JSON. Name one of a sequence's data files: a run checks them all")
    if (rows := _read_table(path, start, columns)) is not None:
        return rows
    kind = "it is empty" if not start else "its format is unknown"
    raise DataError(
        f"{kind}. cl-orl reads HDF5, NPZ, CSV, Parquet, pickles of arrays, and the folders of "
        "Minari and LeRobot"
    )

"""Where an entry's `data` is, and what is known of it from there."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cl_orl.data.catalogue import d4rl_files, is_minari_id, usual_spelling
from cl_orl.data.loading import naming
from cl_orl.data.readers import minari
from cl_orl.errors import UsageError, unknown_name


@dataclass(frozen=True)
class Source:
    """A dataset that exists already, and what is known of it before it is read."""

    readable: Any
    """A path or an object, for `read_dataset`."""
    official: bool = False
    task: str | None = None
    references: tuple[float, float] | None = None
    scale: str | None = None
    """Whose `references` these are."""
    minari: dict[str, Any] = field(default_factory=dict)


def locate(data: Any, folder: Path, data_dir: Path | None = None) -> Source:
    """Find a path, which starts at `folder`, or an official id, which may mean a download."""
    if not isinstance(data, str | os.PathLike):
        return Source(data)
    name = os.fspath(data)
    if not find_file(name, folder, data_dir).exists():
        name = usual_spelling(name)
    if name in d4rl_files():
        from cl_orl.data.official import d4rl_path

        file = d4rl_files()[name]
        path, published = d4rl_path(file, data_dir)
        return Source(path, published, file.task or None, file.references, "d4rl")
    path = find_file(name, folder, data_dir)
    official = not path.exists() and is_minari_id(name)
    if official:
        from cl_orl.data.official import minari_path

        path = minari_path(name, data_dir)
    elif not path.exists():
        if name.rpartition("-v")[2].isdecimal():
            raise unknown_name("D4RL id", name, d4rl_files())
        raise UsageError(f"There is no data file {path}. Check the path.")
    if (minari_folder := minari.data_folder(path)) is None:
        return Source(path)
    with naming(path):
        metadata = minari.metadata(minari_folder)
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    known = isinstance(low, int | float) and isinstance(high, int | float) and low < high
    official = official and name.partition("/")[0] in ("D4RL", "mujoco")  # Others are users' own.
    references = (metadata["ref_min_score"], metadata["ref_max_score"]) if known else None
    return Source(path, official, None, references, "minari", metadata)


def find_file(name: str, folder: Path, data_dir: Path | None = None) -> Path:
    """A path from a sequence file, which may have been written on Windows."""
    roots = [data_dir, folder] if data_dir else [folder]
    spellings = (name, name.replace("\\", "/"))
    paths = [root / Path(spelling).expanduser() for root in roots for spelling in spellings]
    return next((path for path in paths if path.exists()), paths[0])

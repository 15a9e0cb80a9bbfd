"""Files that a user asks for by name."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from cl_orl.errors import UsageError
from cl_orl.files import atomic, writing

File = str | os.PathLike[str]
_ADVICE = "Choose another place."


def output_path(file: File, suffixes: Collection[str], force: bool) -> Path:
    """Refuse a name that will not do, before any work is done for it."""
    path = Path(file).expanduser()
    if path.suffix not in suffixes:
        raise UsageError(f"{path} must end in {' or '.join(suffixes)}, which chooses its format.")
    with writing(path, _ADVICE):
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Choose another name.")
        if path.exists() and not force:
            raise UsageError(f"{path} exists. Choose another name, or replace it with --force.")
        if not path.parent.is_dir():
            raise UsageError(f"There is no folder {path.parent}. Make it, or choose another.")
    return path


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """A scratch file, which takes this name only once it is whole."""
    with writing(path, _ADVICE), atomic(path) as scratch:
        scratch.touch()
        yield scratch

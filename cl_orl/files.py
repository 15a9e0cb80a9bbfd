"""Where cl-orl's files live, and how they are written."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from cl_orl.errors import UsageError

_PACKAGE = Path(__file__).parent
# A wheel carries tasks/ and task_config/ inside the package; a checkout, beside it.
_BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
FAMILY_FOLDER = _BUNDLED / "tasks"
SEQUENCE_FOLDER = _BUNDLED / "task_config"
_SAFETENSORS_SCRATCH = re.compile(r"\.tmp[A-Za-z0-9]{6}")


def cache_folder() -> Path:
    """The folder of generated datasets and fitted models."""
    chosen = os.environ.get("CL_ORL_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("cl-orl")


def unwritable_cache(folder: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Cannot write to the data cache {folder}: {error.strerror or error}. "
        "Set CL_ORL_CACHE to a writable folder."
    )


@contextmanager
def writing(path: Path, advice: str = "Use another --out.") -> Iterator[None]:
    """Explain a failure to write where the user asked."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror or error}. {advice}") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and on disk.

    It lies in a folder of its own, which also catches the temporary files of whatever writes it.
    """
    folder = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    scratch = folder / path.name
    try:
        folder.mkdir()
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(folder), str(scratch)):
            error.filename = str(path)  # The name that the user knows.
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(folder: Path, pattern: str) -> None:
    """Delete what killed writes to these names left behind. The caller holds their lock."""
    for scratch in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.partial"):
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
        else:
            scratch.unlink()
    for scratch in folder.glob(".tmp*"):
        with suppress(OSError):  # It may be another user's.
            if _is_unfinished_tensor_file(scratch):
                scratch.unlink()


def _is_unfinished_tensor_file(path: Path) -> bool:
    """Whether safetensors left this file when cl-orl 0.1, which used no scratch folder, died.

    Other programs name their temporary files alike, so it must be blank or have our header.
    """
    if not _SAFETENSORS_SCRATCH.fullmatch(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**20)
    return not any(start) or b'"json":{"dtype":"U8"' in start

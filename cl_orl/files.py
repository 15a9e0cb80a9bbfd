"""Where cl-orl's files live, and how they are written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from cl_orl.errors import UsageError

_PACKAGE = Path(__file__).parent
# A wheel carries tasks/ and task_config/ inside the package; a checkout, beside it.
_BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
FAMILY_FOLDER = _BUNDLED / "tasks"
SEQUENCE_FOLDER = _BUNDLED / "task_config"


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
    """Yield a scratch path that replaces `path` once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_leftovers(folder: Path, pattern: str) -> None:
    """Delete the scratch files of killed writes to these names. The caller holds their lock."""
    for scratch in folder.glob(f".{pattern}.*.partial"):
        scratch.unlink()

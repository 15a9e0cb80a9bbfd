"""Two versions of cl-orl to compare: this checkout, and another of its commits."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BASELINE = "9b53ec5"
"""The commit that the targets refer to."""


@contextmanager
def unpacked(commit: str) -> Iterator[Path]:
    """A temporary folder with the files of this commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "commit.tar")
        subprocess.run(["git", "-C", CHECKOUT, "archive", "--output", archive, commit], check=True)
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        yield Path(folder)

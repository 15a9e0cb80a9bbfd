"""Two versions of cl-orl to compare: this checkout, and another of its commits."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent
BASELINE = "9b53ec5"
"""The commit that the targets refer to."""


def like_for_like(algo: str) -> dict[str, Any]:
    """The settings under which a learner makes the same updates as the baseline and the peers.

    Today's `quick` has smaller critics and batches, which would flatter it in a race.
    """
    earlier = json.loads((CHECKOUT / "examples" / "earlier_defaults.json").read_bytes())
    return {key: value for key, value in earlier.get(algo, {}).items() if key.startswith("algo.")}


def as_options(settings: dict[str, Any]) -> list[str]:
    """These settings, as a command takes them."""
    return [f"--set={key}={json.dumps(value)}".replace('"', "") for key, value in settings.items()]


@contextmanager
def unpacked(commit: str) -> Iterator[Path]:
    """A temporary folder with the files of this commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "commit.tar")
        subprocess.run(["git", "-C", CHECKOUT, "archive", "--output", archive, commit], check=True)
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        yield Path(folder)

"""Checking the files of a first task that runs share. Damaged ones can always be made again."""

import logging
import shutil
from pathlib import Path

from cl_orl.errors import DamagedFileError
from cl_orl.runs.folder import RunFolder
from cl_orl.training.checkpoint.tensor_files import is_intact, read_tensors, readable

log = logging.getLogger(__name__)


def is_learned(folder: RunFolder) -> bool:
    """Whether runs can start from this first task as it is."""
    if not folder.first_task.exists():
        return False
    if not (intact := _is_intact(folder.first_task, folder.policies)):
        log.warning("The shared first task in %s is damaged, and is made again.", folder.path)
    return intact


def discard_damaged(folder: RunFolder) -> None:
    """Remove what training could not go on from."""
    with folder.claimed(None):
        checkpoints = (folder.first_task, folder.checkpoint)
        for path in checkpoints:
            if not _is_intact(path, folder.policies):
                path.unlink(missing_ok=True)
        if folder.policies.exists() and not any(path.exists() for path in checkpoints):
            shutil.rmtree(folder.policies)


def _is_intact(checkpoint: Path, snapshots: Path) -> bool:
    try:
        _, content = read_tensors(checkpoint)
        with readable(checkpoint):
            names = set(content["record"]["snapshots"])
    except DamagedFileError:
        return False
    return all(is_intact(snapshots / name) for name in names)

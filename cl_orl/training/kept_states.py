"""A small map of which states a strategy kept, for reports to draw."""

import logging
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cl_orl.files import atomic

log = logging.getLogger(__name__)

_MOST_POINTS = 2000


def save_kept_states(path: Path, data: Tensor, kept: Tensor) -> None:
    """Write samples of a task's states and of the kept ones, on two principal components."""
    if path.exists() and not _is_a_map(path):
        log.warning("%s is not cl-orl's, so it stays, and the kept states are not saved.", path)
        return
    sample, chosen = _sample(data), _sample(kept)
    centre = sample.mean(0)
    axes = sample.new_zeros(2, len(centre))
    # NumPy's would start threads of its own, whatever --threads says, and stall a busy machine.
    components = torch.linalg.svd(sample - centre, full_matrices=False).Vh[:2]
    axes[: len(components)] = components
    sample, chosen = ((states - centre) @ axes.T for states in (sample, chosen))
    path.parent.mkdir(exist_ok=True)
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, data=sample.numpy(), kept=chosen.numpy())


def _is_a_map(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist() == ["data.npy", "kept.npy"]
    except zipfile.BadZipFile:
        return False


def _sample(states: Tensor) -> Tensor:
    rows = np.random.default_rng(0).permutation(len(states))[:_MOST_POINTS]
    return states[rows].detach().cpu()

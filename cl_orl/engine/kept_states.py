"""A small map of which states a strategy kept, for reports to draw."""

from pathlib import Path

import numpy as np
from torch import Tensor

from cl_orl.files import atomic

_MOST_POINTS = 2000


def save_kept_states(path: Path, data: Tensor, kept: Tensor) -> None:
    """Write samples of both, projected on the first two principal components of the data's."""
    sample, chosen = _sample(data), _sample(kept)
    centre = sample.mean(0)
    axes = np.zeros((2, len(centre)), np.float32)
    components = np.linalg.svd(sample - centre, full_matrices=False).Vh[:2]
    axes[: len(components)] = components
    path.parent.mkdir(exist_ok=True)
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, data=(sample - centre) @ axes.T, kept=(chosen - centre) @ axes.T)


def _sample(states: Tensor) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(len(states))[:_MOST_POINTS]
    return states[rows].detach().cpu().numpy()

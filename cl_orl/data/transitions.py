"""A dataset of transitions in time order."""

import hashlib
from dataclasses import dataclass

import numpy as np

from cl_orl.envs.base import Array

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


@dataclass(frozen=True, eq=False)
class Transitions:
    """One row per step, as float32. Each episode's last row is a terminal or a timeout."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminals: Array
    """True where the episode truly ended, so that its successor has no value."""
    timeouts: Array
    """True where the episode was cut off."""

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def episodes(self) -> Array:
        """Each row's episode, counted from 0."""
        ends = self.terminals | self.timeouts
        episodes: Array = np.cumsum(ends) - ends
        return episodes

    @property
    def returns(self) -> Array:
        """Each episode's summed reward."""
        return np.bincount(self.episodes, weights=self.rewards)

    def fingerprint(self) -> str:
        """The SHA-256 of the values, whatever file they came from."""
        digest = hashlib.sha256()
        for name in COLUMNS:
            column = np.ascontiguousarray(getattr(self, name))
            digest.update(f"{name} {column.dtype} {column.shape}".encode())
            digest.update(column.data)
        return digest.hexdigest()

"""The mean and the standard deviation of each column of some rows."""

from typing import NamedTuple

import numpy as np

from cl_orl.envs.base import Array

_ROUNDING = 1e-6
"""A float32 column that varies by less than this share of its mean is constant."""
_RESIDUE = 1e-12
"""What a simulator's float64 arithmetic leaves in a column that should be zero."""


class Moments(NamedTuple):
    """Each column's mean and standard deviation. That of a constant column is exactly zero."""

    mean: Array
    std: Array

    @classmethod
    def of(cls, rows: Array) -> "Moments":
        mean = rows.mean(0, dtype=np.float64)
        std = np.array([column.std(dtype=np.float64) for column in rows.T])
        return cls(mean, _beyond_rounding(std, mean))

    def spread_about(self, centre: Array) -> Array:
        """Each column's root mean square distance from `centre`."""
        return _beyond_rounding(np.hypot(self.std, self.mean - centre), self.mean)


def _beyond_rounding(spread: Array, mean: Array) -> Array:
    return np.where(spread > np.maximum(_ROUNDING * np.abs(mean), _RESIDUE), spread, 0.0)

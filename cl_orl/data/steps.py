"""How observations move from row to row, which shows resets and rows that are out of order."""

from collections.abc import Callable

import numpy as np

from cl_orl.data.rows import Rows
from cl_orl.data.transitions import episode_ids
from cl_orl.envs.base import Array

CHUNK = 65_536
_SAMPLE = 2000


def sample(rows: Array, most: int = _SAMPLE) -> Array:
    """At most so many of these row numbers, chosen at random but alike each time."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def differs(left: Array, right: Array) -> Array:
    """Which rows differ by more than rounding."""
    different = np.zeros(len(left), bool)
    for start in range(0, len(left), CHUNK):
        a, b = left[start : start + CHUNK], right[start : start + CHUNK]
        unequal = np.flatnonzero(a != b)
        x, y = a.ravel()[unequal], b.ravel()[unequal]
        different[start + unequal[np.abs(x - y) > 1e-6 + 1e-5 * np.abs(y)] // a.shape[1]] = True
    return different


def steps_taken(ends: Array) -> Array:
    """For each row, how many steps its episode has made with it."""
    ids = episode_ids(ends)
    steps: Array = np.arange(1, len(ends) + 1) - np.append(0, np.flatnonzero(ends) + 1)[ids]
    return steps


def episode_lengths(ends: Array) -> Array:
    """How many rows each episode has, of those that end at these flags."""
    return np.diff(np.flatnonzero(ends), prepend=-1)


def roughness(before: Array, after: Array) -> Array:
    """For each column, its mean step divided by the mean distance of unrelated rows.

    This is near 0 for smooth motion, and near 1 if the rows have nothing to do with one another.
    It is NaN for a constant column.
    """
    unrelated = np.abs(np.random.default_rng(0).permutation(after) - before).sum(0, np.float64)
    ratios: Array = np.abs(after - before).sum(0, np.float64) / np.where(
        unrelated, unrelated, np.nan
    )
    return ratios


class Steps:
    """The step from each row to its successor, measured against the file's ordinary steps.

    A reset moves most columns at once. An angle that wraps around, a bounce or a new goal moves
    only some, so a step's size is that of its middle column.
    """

    def __init__(self, rows: Rows, ends: Array) -> None:
        self.before = rows.observations
        self.after = self.before[1:] if rows.next_observations is None else rows.next_observations
        self.ordinary = sample(np.flatnonzero(~ends[: len(self.after)]))
        moves = np.abs(self.after[self.ordinary] - self.before[self.ordinary])
        self.moving = np.flatnonzero(np.count_nonzero(moves, axis=0) > len(moves) / 4)
        """The columns that change in ordinary steps."""
        self._scale = moves[:, self.moving].sum(0) / max(len(moves), 1)
        states = self.before[self.ordinary][:, self.moving]
        self._spread = np.abs(states - states[::-1]).sum(0) / max(len(moves), 1) + self._scale / 100

    def moves(self, at: Array | slice) -> Array:
        """How far each moving column goes in these steps, in units of its mean step."""
        moved = self.after[at] - self.before[: len(self.after)][at]
        scaled: Array = np.abs(moved[:, self.moving]) / self._scale
        return scaled

    def sizes(self, at: Array) -> Array:
        """The middle one of each step's `moves`."""
        if len(self.moving) == 0:
            return np.zeros(len(at))
        return np.sort(self.moves(at), axis=1)[:, (len(self.moving) - 1) // 2]

    def homecomings(self, at: Array | slice, columns: Array | slice = slice(None)) -> Array:
        """How many times nearer these steps come to the file's first observation, from afar."""
        chosen, spread = self.moving[columns], self._spread[columns]
        before, after = (
            np.abs(states[at][:, chosen] - self.before[0, chosen]) @ (1 / spread / len(chosen))
            for states in (self.before[: len(self.after)], self.after)
        )
        ratios: Array = before / (after + 0.1)
        return ratios

    def are_resets(self, at: Array) -> bool:
        """Whether these steps, taken together, are resets."""
        return self.stand_out(self.sizes, at) or self.converge(at)

    def stand_out(
        self, measure: Callable[[Array], Array], at: Array, searched: bool = False
    ) -> bool:
        """Whether most of these steps measure more than chance can explain.

        If they were `searched` for by that measure, the largest is no evidence, and the others
        must be the more surprising.
        """
        others = np.sort(measure(self.ordinary[~np.isin(self.ordinary, at)]))
        values = np.sort(measure(sample(at[at < len(self.after)])))
        if len(others) == 0 or len(values) <= searched:
            return False
        if values[0] > (3 if len(values) == 1 else 1.3) * others[-1]:
            return True
        shares = (len(others) + 1 - np.searchsorted(others, values)) / (len(others) + 1)
        surprise = -np.log10(shares[: len(shares) - searched] / 0.2).sum()
        return bool(np.mean(shares < 0.1) >= 2 / 3 and surprise > (4 if searched else 1.5))

    def converge(self, at: Array) -> bool:
        """Whether these steps lead from many states to nearly one, as resets to one start do."""
        at = sample(at[at < len(self.after)])
        if len(at) < 4 or len(at) * len(self.moving) < 12:
            return False
        before, after = (
            np.abs(states - np.median(states, axis=0)).mean(0)[self.moving]
            for states in (self.before[at], self.after[at])
        )
        return bool(np.mean(after < before / 3) > 0.5)

"""A dataset of transitions in time order."""

import hashlib
import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from cl_orl.envs.base import Array

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "episode_ids")
_fingerprints: dict[tuple[tuple[bytes, int], ...], str] = {}


@dataclass(frozen=True, eq=False)
class Transitions:
    """A dataset as NumPy arrays, with one row for each step. No row crosses a reset.

    `cl_orl.load_dataset` returns one. Its observations, actions and rewards are float32.
    """

    observations: Array
    """The state before each step: [rows, size]."""
    actions: Array
    """The action of each step: [rows, size]."""
    rewards: Array
    """The reward of each step: [rows]."""
    next_observations: Array
    """The state after each step, which is called its successor: [rows, size]."""
    terminals: Array
    """True where the successor has no value. In a maze, the recording may go on after one."""
    episode_ids: Array
    """Each row's episode, counted from 0."""
    infos: dict[str, Array] = field(default_factory=dict)
    """The file's further columns, row for row."""
    final_rewards: Array | None = None
    """For each episode, the reward of a last step that was dropped for want of a successor."""
    terminal_successors: bool = True
    """If False, a terminal that ends an episode has its own observation as its successor."""
    format: str = "generated"
    """The layout that it was read from, such as `csv`."""
    generated: bool = False
    """Whether cl-orl's own policies made this data."""
    repairs: tuple[str, ...] = ()
    """A sentence for each repair that was made as it was read."""
    has_rewards: bool = True
    """Whether the data has rewards. If not, `rewards` is all zeros."""

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def ends(self) -> Array:
        """True at each episode's last row."""
        return np.append(self.episode_ids[1:] != self.episode_ids[:-1], True)

    @property
    def timeouts(self) -> Array:
        """True where an episode was cut off."""
        timeouts: Array = self.ends & ~self.terminals
        return timeouts

    @property
    def has_successor(self) -> Array:
        """True where `next_observations` was really observed."""
        known: Array = ~(self.ends & self.terminals) | self.terminal_successors
        return known

    @property
    def returns(self) -> Array:
        """Each episode's summed reward, up to its first terminal as in an evaluation."""
        starts = np.flatnonzero(np.roll(self.ends, 1))
        earlier = np.cumsum(self.terminals) - self.terminals
        running = earlier == earlier[starts][self.episode_ids]
        returns = np.bincount(self.episode_ids, weights=self.rewards * running)
        if self.final_rewards is not None:
            returns += self.final_rewards * ~np.logical_or.reduceat(self.terminals, starts)
        return returns

    def subset(self, keep: Array) -> "Transitions":
        """Return the rows where the mask `keep` is true. A gap cuts an episode in two."""
        rows = np.flatnonzero(keep)
        was_end = self.ends[rows]
        ends = was_end | (np.diff(rows, append=-1) != 1)
        final = self.final_rewards
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in COLUMNS[:-1]},
            episode_ids=episode_ids(ends),
            infos={name: column[rows] for name, column in self.infos.items()},
            final_rewards=None
            if final is None
            else (final[self.episode_ids[rows]] * was_end)[ends],
        )

    def fingerprint(self) -> str:
        """The SHA-256 of the values that a learner sees, whatever file they came from.

        A run reads each dataset several times. Values that this process has hashed already are
        recognised by each column's CRC-32, which is several times as fast.
        """
        named = ((name, np.ascontiguousarray(getattr(self, name))) for name in COLUMNS)
        columns = {f"{name} {x.dtype} {x.shape}".encode(): x.data for name, x in named}
        key = tuple((header, zlib.crc32(values)) for header, values in columns.items())
        if key not in _fingerprints:
            digest = hashlib.sha256()
            for header, values in columns.items():
                digest.update(header)
                digest.update(values)
            _fingerprints[key] = digest.hexdigest()
        return _fingerprints[key]


def episode_ids(ends: Array) -> Array:
    """Number the episodes that end at these flags. The last row always ends one."""
    lengths = np.diff(np.flatnonzero(ends[:-1]), prepend=-1, append=len(ends) - 1)
    return np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)

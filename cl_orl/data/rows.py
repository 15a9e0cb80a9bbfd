"""A file's rows as they were stored, checked for shape and type but not yet repaired."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from cl_orl.data.episode_marks import marked_ends, marks_key
from cl_orl.envs.base import Array

MOST_BYTES = 32 * 2**30

NAMES = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated", "time_outs", "truncs"),
    "next_observations": (
        "next_observations",
        "next_observation",
        "next_obs",
        "next_states",
        "next_state",
    ),
}
"""The usual names of each column, in lower case."""
_REQUIRED = ("observations", "actions", "terminals")


class DataError(ValueError):
    """What is wrong with a dataset. Whoever opened it adds the file's name."""


@dataclass
class Rows:
    """A file's columns. These arrays belong to the loader, which changes them in place."""

    format: str
    observations: Array
    actions: Array
    rewards: Array
    terminals: Array
    timeouts: Array | None = None
    next_observations: Array | None = None
    ends: Array | None = None
    """Each episode's last row, in a layout that stores episodes apart."""
    unseen: Array | None = None
    """The rows whose entry in `next_observations` is not their true successor."""
    keys: dict[str, str] = field(default_factory=dict)
    """The file's own name for each column."""
    integer_actions: bool = False
    has_rewards: bool = True
    """If not, `rewards` is all zeros."""
    infos: dict[str, Array] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def flags(self) -> list[Array]:
        """The columns that mark the end of an episode."""
        return [flags for flags in (self.terminals, self.timeouts, self.ends) if flags is not None]

    @property
    def flagged(self) -> Array:
        """True where any column marks the end of an episode."""
        flagged: Array = np.logical_or.reduce(self.flags)
        return flagged

    @property
    def terminals_are_dones(self) -> bool:
        """Whether their key is old Gym's `done`, which is also true at a time limit."""
        return self.keys["terminals"].lower().startswith("done")

    @property
    def terminals_are_terminations(self) -> bool:
        """Whether their key is Gymnasium's or d3rlpy's, which is false at a time limit."""
        return self.keys["terminals"].lower().startswith("terminat")

    def change_columns(self, change: Callable[[Array], Array]) -> None:
        """Replace every column, so that they all stay aligned."""
        for name in (*NAMES, "ends", "unseen"):
            if (column := getattr(self, name)) is not None:
                setattr(self, name, change(column))
        self.infos = {name: change(column) for name, column in self.infos.items()}

    def report(self, affected: Array, what: str) -> None:
        """Note a repair with the number of true entries in `affected`, unless there are none."""
        if count := np.count_nonzero(affected):
            self.repairs.append(f"{count:,} {what}")


def check_size(nbytes: int) -> None:
    if nbytes > MOST_BYTES:
        raise DataError(
            f"it holds {nbytes / 2**30:,.0f} GiB of arrays, and the limit is {MOST_BYTES >> 30} "
            "GiB. Use a part of it"
        )


def known_keys(keys: Iterable[Any]) -> dict[str, str]:
    """Which of a file's keys holds each column that it has. Letter case does not matter."""
    spellings = {key: key for key in keys if isinstance(key, str)}
    in_lower_case = {key.lower(): key for key in spellings}
    found = {}
    for column, names in NAMES.items():
        matches = [own[name] for own in (spellings, in_lower_case) for name in names if name in own]
        if matches:
            found[column] = matches[0]
    return found


def find_keys(keys: Sequence[Any]) -> dict[str, str]:
    """The result of `known_keys`, for a file that has every required column."""
    found = known_keys(keys)
    required = _REQUIRED[:2] if marks_key(keys) else _REQUIRED
    if missing := [column for column in required if column not in found]:
        absent = ", no ".join(map(repr, missing))
        unknown_first = sorted(keys, key=lambda key: key in found.values())
        shown = ", ".join(map(str, unknown_first[:12])) or "none"
        raise DataError(
            f"its layout is unknown: it has no {absent}. Its keys are: {shown}. Rename the key "
            f"that holds the {missing[0]}"
        )
    return found


def from_columns(columns: Mapping[str, Any], format: str, *, copy: bool = False) -> Rows:
    """Rows from arrays that share their first axis, under any of the usual names."""
    keys = find_keys(list(columns))
    arrays = {column: _numeric(key, columns[key], copy) for column, key in keys.items()}
    count = len(arrays["actions"])
    if count == 0:
        raise DataError("it has no rows")
    integer_actions = arrays["actions"].dtype.kind != "f"
    for column, array in arrays.items():
        if len(array) != count:
            raise DataError(
                f"{keys[column]!r} has {len(array):,} rows, but {keys['actions']!r} has {count:,}"
            )
        arrays[column] = _shaped(column, keys[column], array)
    successors = arrays.get("next_observations", arrays["observations"])
    if successors.shape != arrays["observations"].shape:
        raise DataError(
            f"{keys['next_observations']!r} has shape {successors.shape}, but "
            f"{keys['observations']!r} has {arrays['observations'].shape}"
        )
    infos = {}
    for key, values in columns.items():
        if str(key).startswith("infos/") and np.shape(values)[:1] == (count,):
            infos[key.removeprefix("infos/")] = np.array(values, copy=copy or None)
    usual = {"rewards": np.zeros(count, np.float32), "terminals": np.zeros(count, bool)}
    rows = Rows(format, infos=infos, integer_actions=integer_actions, **usual | arrays)  # type: ignore[arg-type]
    rows.keys, rows.has_rewards = {"terminals": "terminated"} | keys, "rewards" in keys
    if not rows.has_rewards:
        others = [
            str(x) for x in columns if x not in keys.values() and not str(x).startswith("infos/")
        ]
        listed = f". Its other keys are: {', '.join(others[:12])}" * bool(others)
        rows.repairs.append(f"it has no rewards, so it serves only the learners that clone{listed}")
    if marks := marks_key(columns):
        rows.ends = marked_ends(marks, columns[marks], count)
        if rows.ends is None and "terminals" not in keys:
            raise DataError(f"{marks!r} does not mark episodes that fill its {count:,} rows")
    return rows


def from_episodes(
    episodes: Sequence[Mapping[str, Any]], format: str, names: Sequence[str] = ()
) -> Rows:
    """Rows from one mapping per episode. One observation more than actions is the final one.

    Messages call the episodes by their `names`, or else by number.
    """
    names = names or [f"episode {number}" for number in range(len(episodes))]
    if len(episodes) == 0:
        raise DataError("it has no episodes")
    stored = []
    for number, episode in enumerate(episodes):
        try:
            stored.append(_episode_columns(episode))
        except DataError as error:
            raise DataError(f"in {names[number]}, {error}") from None
    lacks_final = _add_missing_successors([columns for columns in stored if columns])
    parts: dict[str, list[Array]] = {}
    for number, columns in enumerate(stored):
        for key, column in columns.items():
            first = parts.setdefault(key, [])[:1]
            if first and column.shape[1:] != first[0].shape[1:] and not key.startswith("infos/"):
                raise DataError(
                    f"{key!r} has rows of shape {column.shape[1:]} in {names[number]}, but of "
                    f"{first[0].shape[1:]} before it"
                )
            parts[key].append(column)
        columns.clear()
    lasts = np.cumsum([len(part) for part in parts[find_keys(list(parts))["actions"]]]) - 1
    joined = {
        key: np.concatenate(parts.pop(key))
        for key in list(parts)
        if len({part.shape[1:] for part in parts[key]}) == 1
    }
    rows = from_columns(joined, format)
    rows.ends, rows.unseen = np.zeros((2, len(rows)), bool)
    rows.ends[lasts], rows.unseen[lasts] = True, lacks_final
    rows.report(rows.unseen, "episodes lack their final observation, which the others have")
    return rows


def _add_missing_successors(episodes: list[dict[str, Array]]) -> list[bool]:
    """Give successors to the episodes without any, if others have them. Return which those are."""
    names = [known_keys(columns) for columns in episodes]
    key = next((keys["next_observations"] for keys in names if "next_observations" in keys), None)
    lacking = [key is not None and "next_observations" not in keys for keys in names]
    for columns, keys in compress(zip(episodes, names, strict=True), lacking):
        seen = columns[keys["observations"]]
        columns[str(key)] = np.concatenate([seen[1:], seen[-1:]])
    return lacking


def end_flags(rows: Rows, key: str, values: Any) -> Array:
    """A further column of a file that marks each episode's last row, checked like the others."""
    flags = _shaped("timeouts", key, _numeric(key, values, copy=False))
    if len(flags) != len(rows):
        raise DataError(f"{key!r} has {len(flags):,} rows, but the actions have {len(rows):,}")
    return flags


def flatten(observations: Any) -> Any:
    """Join the parts of a dictionary or tuple of columns; a dictionary's in key order."""
    if isinstance(observations, Mapping):
        observations = tuple(observations[key] for key in sorted(observations))
    if not isinstance(observations, tuple):
        return observations
    return np.column_stack([flatten(part) for part in observations])


def _episode_columns(episode: Any) -> dict[str, Array]:
    if not isinstance(episode, Mapping):
        raise DataError(
            f"there is a {type(episode).__name__} in place of a dictionary of arrays. Give each "
            "episode the keys observations, actions, rewards and terminals"
        )
    keys = find_keys([key for key in episode if not marks_key([key])])
    columns = {key: _numeric(key, flatten(episode[key]), copy=False) for key in keys.values()}
    steps, seen = len(columns[keys["actions"]]), columns[keys["observations"]]
    if steps == 0:
        return {}
    if len(seen) == steps + 1 and "next_observations" not in keys:
        columns |= {keys["observations"]: seen[:-1], "next_observations": seen[1:]}
    for key, column in columns.items():
        if len(column) != steps:
            raise DataError(f"{key!r} has {len(column)} rows, but {keys['actions']!r} has {steps}")
    for key, values in episode.items():
        if str(key).startswith("infos/") and np.shape(values)[:1] in ((steps,), (steps + 1,)):
            columns[key] = np.asarray(values)[:steps]
    return columns


def _numeric(key: str, values: Any, copy: bool) -> Array:
    try:
        array = np.array(values) if copy else np.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        raise DataError(f"{key!r} is not an array whose rows all have one shape") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise DataError(f"{key!r} is not an array of numbers, with a row for each step")
    return array


def _shaped(column: str, key: str, array: Array) -> Array:
    is_vector = column in ("observations", "next_observations", "actions")
    if array.ndim == 3 and array.shape[1] == 1:  # from a vector environment with one copy
        array = array[:, 0]
    if array.ndim > 2 or array.size == 0 or (not is_vector and array.size != len(array)):
        wanted = "a vector" if is_vector else "one number"
        raise DataError(f"{key!r} has shape {array.shape}, but each row must be {wanted}")
    array = array.reshape(len(array), -1) if is_vector else array.ravel()
    if column in ("terminals", "timeouts"):
        if array.dtype != bool and (bad := (array != 0) & (array != 1)).any():
            raise DataError(f"{key!r} is {array[bad][0]} at row {bad.argmax()}, and not 0 or 1")
        return array.astype(bool, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.ascontiguousarray(array, np.float32)
        # One fast pass, which only a bad or a huge value fails.
        if not np.isfinite(np.vdot(array, array)) and (bad := ~np.isfinite(array)).any():
            row = np.argwhere(bad)[0, 0]
            raise DataError(f"{key!r} has {array[bad][0]} at row {row}. Remove that episode")
    return array

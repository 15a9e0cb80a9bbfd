"""A file's rows as they were stored, checked for shape and type but not yet repaired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cl_orl.envs.base import Array

MOST_BYTES = 32 * 2**30

_NAMES = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated"),
    "next_observations": (
        "next_observations",
        "next_observation",
        "next_obs",
        "next_states",
        "next_state",
    ),
}
_REQUIRED = ("observations", "actions", "rewards", "terminals")


class DataError(ValueError):
    """What is wrong with a dataset. Whoever opened it adds the file's name."""


@dataclass
class Rows:
    """These arrays belong to the loader, which changes them in place."""

    format: str
    observations: Array
    actions: Array
    rewards: Array
    terminals: Array
    timeouts: Array | None = None
    next_observations: Array | None = None
    infos: dict[str, Array] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)


def check_size(nbytes: int) -> None:
    if nbytes > MOST_BYTES:
        raise DataError(
            f"it holds {nbytes / 2**30:,.0f} GiB of arrays, and the limit is {MOST_BYTES >> 30} "
            "GiB. Use a part of it"
        )


def find_keys(keys: Sequence[Any]) -> dict[str, str]:
    """Which of a file's keys holds each column."""
    found = {
        column: key
        for column, names in _NAMES.items()
        if (key := next((name for name in names if name in keys), None))
    }
    if missing := [column for column in _REQUIRED if column not in found]:
        absent = ", no ".join(map(repr, missing))
        shown = ", ".join(map(str, list(keys)[:12])) or "none"
        raise DataError(f"its layout is unknown: it has no {absent}. Its keys are: {shown}")
    return found


def from_columns(columns: Mapping[str, Any], format: str, *, copy: bool = False) -> Rows:
    """Rows from arrays that share their first axis, under any of the usual names."""
    keys = find_keys(list(columns))
    arrays = {column: _numeric(key, columns[key], copy) for column, key in keys.items()}
    count = len(arrays["actions"])
    if count == 0:
        raise DataError("it has no rows")
    _refuse_discrete(keys["actions"], arrays["actions"])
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
    return Rows(format, infos=infos, **{column: arrays.get(column) for column in _NAMES})  # type: ignore[arg-type]


def from_episodes(episodes: Sequence[Mapping[str, Any]], format: str) -> Rows:
    """Rows from one mapping per episode. One observation more than actions is the final one."""
    if len(episodes) == 0:
        raise DataError("it has no episodes")
    parts: dict[str, list[Array]] = {}
    for number, episode in enumerate(episodes):
        try:
            columns = _episode_columns(episode)
        except DataError as error:
            raise DataError(f"in episode {number}, {error}") from None
        for key, column in columns.items():
            first = parts.setdefault(key, [])[:1]
            if first and column.shape[1:] != first[0].shape[1:] and not key.startswith("infos/"):
                raise DataError(
                    f"{key!r} has rows of shape {column.shape[1:]} in episode {number}, but of "
                    f"{first[0].shape[1:]} before it"
                )
            parts[key].append(column)
    ends = np.cumsum([len(part) for part in parts[find_keys(list(parts))["actions"]]]) - 1
    joined = {
        key: np.concatenate(parts.pop(key))
        for key in list(parts)
        if len({part.shape[1:] for part in parts[key]}) == 1
    }
    rows = from_columns(joined, format)
    if rows.timeouts is None:
        rows.timeouts = np.zeros_like(rows.terminals)
    rows.timeouts[ends] = True
    return rows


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
            f"episode the keys {', '.join(_REQUIRED)}"
        )
    keys = find_keys(list(episode))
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


def _refuse_discrete(key: str, actions: Array) -> None:
    # d3rlpy stores a discrete action as one column of whole floats.
    one_column = actions.size == len(actions)
    counts = one_column and actions.min() == 0 and actions.max() > 0 and not (actions % 1).any()
    if actions.dtype.kind != "f" or counts:
        raise DataError(f"{key!r} holds discrete actions, and cl-orl learns continuous ones only")


def _shaped(column: str, key: str, array: Array) -> Array:
    is_vector = column in ("observations", "next_observations", "actions")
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

"""Replay buffers: Stable-Baselines3's, and a list or a deque with a tuple for each step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cl_orl.data.rows import DataError, Rows, flatten, from_columns
from cl_orl.envs.base import Array

SB3_ATTRIBUTES = ("observations", "actions", "rewards", "dones", "pos", "full")
"""What every `ReplayBuffer` of Stable-Baselines3 has."""


def read_sb3(buffer: Mapping[str, Any]) -> Rows:
    """The rows of a buffer, from its attributes, which are rings: [size, environments, ...]."""
    size, place, is_full = len(buffer["rewards"]), int(buffer["pos"]), bool(buffer["full"])
    # With `optimize_memory_usage` it stores no successors, and the oldest observation is lost.
    has_successors = buffer.get("next_observations") is not None
    order = (np.arange(size) + place) % size if is_full else np.arange(place)
    order = order if has_successors or not is_full else order[1:]

    def by_environment(ring: Any) -> Any:
        if isinstance(ring, Mapping):
            return flatten({key: by_environment(part) for key, part in ring.items()})
        return np.concatenate(np.swapaxes(ring[order], 0, 1))

    keys = ["observations", "actions", "rewards", "dones"] + ["next_observations"] * has_successors
    columns = {key: by_environment(buffer[key]) for key in keys}
    if buffer.get("handle_timeout_termination"):
        columns["timeouts"] = by_environment(buffer["timeouts"])
        columns["terminated"] = columns.pop("dones") * (1 - columns["timeouts"])
    space = buffer.get("action_space")
    bounds = [getattr(space, side, None) for side in ("low", "high")]
    if bounds[0] is None:
        raise DataError("its actions are discrete, and cl-orl learns continuous ones only")
    rows = from_columns(columns, "stable_baselines3")
    low, high = (np.ravel(bound).astype(np.float32) for bound in bounds)  # type: ignore[arg-type]
    rows.actions = low + (rows.actions + 1) / 2 * (high - low)  # It stores them scaled to ±1.
    rows.ends = np.arange(1, len(rows) + 1) % len(order) == 0
    return rows


def read_steps(steps: Sequence[Sequence[Any]]) -> Rows:
    """The rows of tuples that begin with an observation and an action.

    The rest are a reward, a successor and one or two flags, in any of the usual orders.
    """
    if len(lengths := set(map(len, steps))) > 1 or not 4 <= min(lengths) <= 6:
        raise DataError(
            "its tuples must all be (observation, action, reward, next observation, done), with "
            "perhaps a last flag for a timeout"
        )
    seen, actions, *rest = map(_column, zip(*steps, strict=True))
    alike = [place for place, column in enumerate(rest) if column.shape == seen.shape]
    if not alike:
        raise DataError("no entry of its tuples but the first has the shape of an observation")
    # An observation that is one number has a reward's shape, but the next row tells them apart.
    successors = rest.pop(max(alike, key=lambda place: np.mean(rest[place][:-1] == seen[1:])))
    rewards, *flags = sorted(rest, key=_is_flag)
    names = ["terminated", "truncated"] if len(flags) == 2 else ["dones"]
    columns = dict(zip(names, flags or [np.zeros(len(seen), bool)], strict=True))
    columns |= {"observations": seen, "actions": actions, "next_observations": successors}
    return from_columns(columns | {"rewards": rewards}, "replay_buffer")


def _column(cells: tuple[Any, ...]) -> Array:
    try:
        return np.array(cells)
    except (ValueError, TypeError, RuntimeError):
        raise DataError(
            "an entry of its tuples does not have the same shape in every step"
        ) from None


def _is_flag(column: Array) -> tuple[bool, bool]:
    """Sorts a reward before the flags, and leaves them in order where it cannot tell."""
    return bool(np.isin(column, (0, 1)).all()), column.dtype == bool

"""Episodes that a file marks by their starts, ends or lengths, and not by a flag in each row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cl_orl.envs.base import Array

_KINDS = {
    f"{unit}_{word}": kind
    for unit in ("episode", "ep", "trajectory", "traj")
    for kind, words in {
        "starts": ("starts", "start", "start_indices", "start_idx"),
        "ends": ("ends", "end", "end_indices", "end_idx"),
        "lengths": ("lengths", "lens"),
    }.items()
    for word in words
} | {"is_first": "starts", "is_last": "ends", "start_indices": "starts", "end_indices": "ends"}


def marks_key(keys: Iterable[Any]) -> str | None:
    """Which of a file's keys marks its episodes, if any does."""
    return next((key for key in keys if isinstance(key, str) and key.lower() in _KINDS), None)


def marked_ends(key: str, marks: Any, count: int) -> Array | None:
    """True at each episode's last row. None if the marks do not fit so many rows.

    They are a flag for each row, or a number for each episode. An end is its last row's index if
    the last of them is count - 1, and otherwise one more than that.
    """
    kind, marks = _KINDS[key.lower()], np.ravel(marks)
    if marks.dtype.kind not in "biuf" or len(marks) == 0 or (marks % 1).any():
        return None
    if kind != "lengths" and len(marks) == count and marks.max() <= 1:
        return np.append(marks[1:] if kind == "starts" else marks[:-1], True).astype(bool)
    stops = marks.astype(np.int64)
    if kind == "starts":
        stops = np.append(stops[(stops > 0) & (stops != count)], count)
    elif kind == "lengths":
        stops = stops[stops != 0].cumsum()
    elif stops[-1] == count - 1:
        stops = stops + 1
    if (np.diff(stops, prepend=0) <= 0).any() or stops[-1:].tolist() != [count]:
        return None
    return np.isin(np.arange(1, count + 1), stops)

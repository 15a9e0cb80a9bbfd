"""Dropping rows that are no step of the environment: padding, and a vector environment's resets."""

import numpy as np

from cl_orl.data.rows import Rows
from cl_orl.data.steps import Steps
from cl_orl.envs.base import Array


def drop(rows: Rows, lost: Array) -> None:
    """Remove the rows with these numbers."""
    if len(lost):
        rows.change_columns(lambda column: _without(column, lost))


def _without(column: Array, lost: Array) -> Array:
    """The other rows. Long runs of them move up in place, which is faster than any copy."""
    if len(lost) > len(column) / 200 or not column.flags.carray:
        return np.delete(column, lost, axis=0)
    flat, width = column.reshape(-1), column[:1].size
    starts = (width * (lost + 1)).tolist()
    stops = (width * np.append(lost[1:], len(column))).tolist()
    for gone, (start, stop) in enumerate(zip(starts, stops, strict=True), 1):
        flat[start - gone * width : stop - gone * width] = flat[start:stop]
    return column[: len(column) - len(lost)]


def drop_padding(rows: Rows) -> None:
    """Drop the rows of zeros that fill up a buffer, or that bring episodes to one length."""
    blank = np.flatnonzero(rows.rewards == 0)
    for column in (rows.actions[:, :1], rows.actions, rows.observations, rows.next_observations):
        if column is not None:
            blank = blank[~column[blank].any(1)]
    if len(blank) in (0, len(rows)):
        return
    firsts = blank[np.diff(blank, prepend=-2) > 1]
    lasts = blank[np.diff(blank, append=-1) != 1]
    # A true rest at the origin is reached by a step, and is left by one or timed out.
    at_end, flagged = lasts == len(rows) - 1, rows.flagged
    if rows.next_observations is None:
        is_cut_off = flagged[firsts - 1] | (at_end & ~flagged[lasts] & (lasts > firsts))
    else:
        is_cut_off = flagged[firsts - 1] | rows.next_observations[firsts - 1].any(1)
    is_left = ~at_end & ~rows.observations[np.minimum(lasts + 1, len(rows) - 1)].any(1)
    is_start = ~at_end & (blank[0] == 0)
    timed_out = False if rows.timeouts is None else rows.timeouts[lasts] & ~rows.timeouts[firsts]
    is_suspect = is_cut_off & ~(is_start | timed_out) & (firsts > 0)
    note = "runs of all-zero rows were kept as rests at the origin. Remove any that is padding"
    rows.report(is_suspect & is_left, note)
    is_padding = is_suspect & ~is_left
    is_lost = np.repeat(is_padding, lasts - firsts + 1)
    rows.report(is_lost, "rows of zeros were padding, and were dropped")
    if rows.ends is not None:
        rows.ends[firsts[is_padding] - 1] = True
    drop(rows, blank[is_lost])


def drop_reset_steps(rows: Rows, breaks: Array) -> Array:
    """Drop the rows in which a vector environment of Gymnasium 1.0 only reset itself.

    Such a row follows an episode's end. It starts at the final observation, has no reward, and
    leads to the next episode's start. Return `breaks` for the rows that remain.
    """
    flagged = rows.flagged
    followers = np.flatnonzero(flagged[:-1]) + 1
    fits = (rows.rewards[followers] == 0) & ~breaks[followers - 1] & ~rows.terminals[followers]
    suspects = followers[fits]
    if len(suspects) < max(1, len(followers) / 2) or not _are_reset_steps(rows, suspects, flagged):
        return breaks
    rows.report(fits, "rows were a vector environment's reset steps, and were dropped")
    breaks[suspects - 1] = True
    drop(rows, suspects)
    return np.delete(breaks, suspects)


def _are_reset_steps(rows: Rows, suspects: Array, flagged: Array) -> bool:
    """They may instead be first steps without a reward, or lie in a recording that was only cut."""
    unusual = flagged.copy()
    unusual[suspects] = True
    steps = Steps(rows, unusual)
    if steps.are_resets(suspects - 1):
        known = suspects[suspects < len(steps.after)]
        if len(known) == 0 or np.median(steps.sizes(known) - 2 * steps.sizes(known - 1)) <= 0:
            return False
    if steps.are_resets(suspects):
        return True
    zeros = (np.count_nonzero(rows.rewards == 0) - len(suspects) + 1) / len(rows)
    return bool(rows.rewards[0] != 0 and zeros ** len(suspects) < 0.01)

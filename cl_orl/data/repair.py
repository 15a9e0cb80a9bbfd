"""Finding a file's true episodes, and making transitions that never cross a reset."""

import numpy as np

from cl_orl.data.rows import DataError, Rows
from cl_orl.data.transitions import Transitions, episode_ids
from cl_orl.envs.base import Array, Environment

_CHUNK = 65_536
# A step takes the maze's ant 0.3 at most.
_TELEPORT = 1.0


def repair(rows: Rows, env: Environment | None = None) -> Transitions:
    """The transitions in `rows`. The data's environment, if known, gives the time limit."""
    has_timeouts = rows.timeouts is not None
    if rows.timeouts is None:
        rows.timeouts = np.zeros_like(rows.terminals)
    if rows.next_observations is not None:
        breaks = _in_time_order(rows, rows.next_observations, rows.timeouts)
        flagged = rows.timeouts | rows.terminals
    elif (jumps := _antmaze_resets(rows)) is not None:
        # D4RL marks every step near the goal as terminal, while the ant walks on.
        breaks, flagged = jumps, rows.timeouts | (rows.terminals & np.append(jumps[:-1], True))
    else:
        breaks, flagged = np.zeros_like(rows.terminals), rows.timeouts | rows.terminals
        if env is not None and not has_timeouts:
            breaks = (_steps_taken(flagged) % env.horizon) == 0
    ends = flagged | breaks
    _report(rows, (ends & ~flagged)[:-1], "episodes ended without a flag, and now time out")
    if not ends[-1]:
        rows.repairs.append("the last episode has no flag at its end, and now times out")
        ends[-1] = True
    _unflag_time_limits(rows, ends, env)
    if rows.next_observations is not None and not _successors_cross_resets(rows, ends):
        return _transitions(rows, rows.next_observations, ends)
    return _with_next_rows_as_successors(rows, ends)


def _report(rows: Rows, affected: Array, what: str) -> None:
    if count := np.count_nonzero(affected):
        rows.repairs.append(f"{count:,} {what}")


def _steps_taken(ends: Array) -> Array:
    """For each row, how many steps its episode has made with it."""
    ids = episode_ids(ends)
    steps: Array = np.arange(1, len(ends) + 1) - np.append(0, np.flatnonzero(ends) + 1)[ids]
    return steps


def _differs(left: Array, right: Array) -> Array:
    """Which rows differ by more than rounding."""
    different = np.zeros(len(left), bool)
    for start in range(0, len(left), _CHUNK):
        a, b = left[start : start + _CHUNK], right[start : start + _CHUNK]
        unequal = np.flatnonzero(a != b)
        x, y = a.ravel()[unequal], b.ravel()[unequal]
        different[start + unequal[np.abs(x - y) > 1e-6 + 1e-5 * np.abs(y)] // a.shape[1]] = True
    return different


def _in_time_order(rows: Rows, successors: Array, timeouts: Array) -> Array:
    """Turn episodes that run backwards around, and return where the next row does not follow."""
    seen = rows.observations
    breaks = _differs(successors[:-1], seen[1:])
    suspects = np.flatnonzero(breaks)
    if _differs(successors[suspects + 1], seen[suspects]).all():
        return np.append(breaks, False)
    # A block is a run of rows that each lead to the one before.
    backwards = ~_differs(successors[1:], seen[:-1])
    blocks = episode_ids(np.append(~backwards, True))
    firsts = np.flatnonzero(np.append(True, ~backwards))
    lasts = np.append(firsts[1:], len(seen)) - 1
    turned = np.bincount(blocks[:-1][backwards & breaks], minlength=len(firsts)) > 0
    order = np.arange(len(seen))
    order = np.where(turned[blocks], (firsts + lasts)[blocks] - order, order)
    columns = [seen, successors, rows.actions, rows.rewards, rows.terminals, timeouts]
    for column in [*columns, *rows.infos.values()]:
        column[:] = column.take(order, axis=0)
    for flags in (rows.terminals, timeouts):  # Some writers flag the last row, whichever it is.
        flags[lasts[turned]] |= flags[firsts[turned]]
        flags[firsts[turned]] = False
    _report(rows, turned, "episodes were stored backwards in time, and were turned around")
    return np.append(_differs(successors[:-1], seen[1:]), False)


def _antmaze_resets(rows: Rows) -> Array | None:
    """Where the ant jumps, if this is an antmaze recording."""
    if (rows.observations.shape[1], rows.actions.shape[1]) != (29, 8) or len(rows.actions) < 2:
        return None
    jumps = np.hypot(*np.diff(rows.observations[:, :2], axis=0).T) > _TELEPORT
    return np.append(jumps, False) if jumps.mean() <= 0.5 else None


def _unflag_time_limits(rows: Rows, ends: Array, env: Environment | None) -> None:
    """Old Gym reported a time limit as `done`, and many files keep that as a terminal."""
    lasts = np.flatnonzero(ends)
    lengths = np.diff(lasts, prepend=-1)
    longest = lasts[lengths == lengths.max()]
    # Unless it is known, a limit shows as a round length that no episode exceeds.
    looks_like_limit = lengths.max() % 50 == 0 and (len(longest) > 1 or len(lasts) == 1)
    is_limit = lengths.max() in (1000, env and env.horizon) or looks_like_limit
    if env is not None and not env.can_terminate:
        wrong = np.flatnonzero(rows.terminals)
    elif is_limit and rows.terminals[longest].all():
        wrong = longest
    else:
        return
    _report(rows, rows.terminals[wrong], "time limits were flagged as terminals, and now time out")
    rows.terminals[wrong] = False


def _successors_cross_resets(rows: Rows, ends: Array) -> bool:
    """Whether each episode's last successor is the next one's start, as after an auto-reset."""
    seen, successors = rows.observations, rows.next_observations
    assert successors is not None
    lasts = np.flatnonzero(ends[:-1])
    inner = np.flatnonzero(~ends[:_CHUNK])
    if not (len(lasts) and len(inner)) or _differs(successors[lasts], seen[lasts + 1]).any():
        return False
    # One long recording that was merely cut into episodes takes no jump at the cuts.
    longest_step = np.abs(successors[inner] - seen[inner]).max(0)
    jumps = (np.abs(successors[lasts] - seen[lasts]) > 1.5 * longest_step).any(1)
    if jumps.mean() <= 0.5:
        return False
    rows.repairs.append("each episode's last successor lay beyond the reset, and was discarded")
    return True


def _with_next_rows_as_successors(rows: Rows, ends: Array) -> Transitions:
    is_lost = ends & ~rows.terminals
    if is_lost.all():
        raise DataError("none of its rows has a successor: every episode is one step long")
    _report(rows, is_lost, "last steps of episodes have no successor, and were dropped")
    lost, lasts = np.flatnonzero(is_lost), np.flatnonzero(ends)
    lasts = lasts[~is_lost[lasts] | (np.diff(lasts, prepend=-1) > 1)]  # episodes that keep a row
    # A terminal needs no successor, so it gets its own observation.
    final_observations, final_rewards = (
        rows.observations[lasts],
        rows.rewards[lasts] * is_lost[lasts],
    )
    for name in ("observations", "actions", "rewards", "terminals"):
        setattr(rows, name, _without(getattr(rows, name), lost))
    rows.infos = {name: _without(column, lost) for name, column in rows.infos.items()}
    lasts -= np.searchsorted(lost, lasts, side="right")
    successors, ends = np.roll(rows.observations, -1, axis=0), np.zeros_like(rows.terminals)
    successors[lasts], ends[lasts] = final_observations, True
    return _transitions(rows, successors, ends, final_rewards)


def _without(column: Array, lost: Array) -> Array:
    """The other rows. Long runs of them move up in place, which is faster than any copy."""
    if len(lost) > len(column) / 200 or not column.flags.c_contiguous:
        return np.delete(column, lost, axis=0)
    flat, width = column.reshape(-1), column[0].size
    starts = (width * (lost + 1)).tolist()
    stops = (width * np.append(lost[1:], len(column))).tolist()[: len(lost)]
    for gone, (start, stop) in enumerate(zip(starts, stops, strict=True), 1):
        flat[start - gone * width : stop - gone * width] = flat[start:stop]
    return column[: len(column) - len(lost)]


def _transitions(
    rows: Rows, successors: Array, ends: Array, final_rewards: Array | None = None
) -> Transitions:
    return Transitions(
        rows.observations,
        rows.actions,
        rows.rewards,
        successors,
        rows.terminals,
        episode_ids(ends),
        infos=rows.infos,
        final_rewards=final_rewards,
        terminal_successors=final_rewards is None,
        format=rows.format,
        repairs=tuple(rows.repairs),
    )

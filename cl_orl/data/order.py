"""Putting rows into time order, and refusing those whose order is lost."""

import numpy as np

from cl_orl.data import probes
from cl_orl.data.rows import DataError, Rows
from cl_orl.data.steps import differs, episode_lengths, roughness, sample
from cl_orl.data.transitions import episode_ids
from cl_orl.envs.base import Array, Environment

_MOST_COPIES = 8192
_FEWEST_ROWS = 50
"""Fewer rows than this show too little to call them shuffled."""


def put_in_time_order(rows: Rows) -> Array:
    """Reorder rows by their stored successors. Return where the next row still does not follow."""
    breaks = _breaks(rows)
    if breaks.mean() > 0.5 and _separate_copies(rows):
        breaks = _breaks(rows)
    return _breaks(rows) if _turn_around(rows, breaks[:-1]) else breaks


def _breaks(rows: Rows) -> Array:
    assert rows.next_observations is not None
    return np.append(differs(rows.next_observations[:-1], rows.observations[1:]), False)


def _reorder(rows: Rows, order: Array) -> None:
    def in_place(column: Array) -> Array:
        column[:] = column.take(order, axis=0)
        return column

    rows.change_columns(in_place)


def _separate_copies(rows: Rows) -> bool:
    """Sort the rows by environment, if several copies of one took turns to write them."""
    seen, successors = rows.observations, rows.next_observations
    assert successors is not None
    first = int(rows.flagged.argmin())
    later = seen[first + 2 : first + _MOST_COPIES + 1]
    matches = ~differs(later, np.broadcast_to(successors[first], later.shape))
    for copies in np.flatnonzero(matches)[:8] + 2:
        at = sample(np.flatnonzero(~rows.flagged[:-copies]))
        is_enough = len(at) >= min(2 * copies, _FEWEST_ROWS)
        if is_enough and differs(successors[at], seen[at + copies]).mean() < 0.1:
            _reorder(rows, np.argsort(np.arange(len(rows)) % copies, kind="stable"))
            rows.repairs.append(f"the rows of {copies} environments took turns, and were sorted")
            return True
    return False


def _turn_around(rows: Rows, breaks: Array) -> bool:
    """Reverse the episodes that run backwards, and return whether there were any."""
    seen, successors = rows.observations, rows.next_observations
    assert successors is not None
    suspects = np.flatnonzero(breaks)
    if differs(successors[suspects + 1], seen[suspects]).all():
        return False
    # A block is a run of rows that each lead to the one before.
    backwards = ~differs(successors[1:], seen[:-1])
    blocks = episode_ids(np.append(~backwards, True))
    firsts = np.flatnonzero(np.append(True, ~backwards))
    lasts = np.append(firsts[1:], len(seen)) - 1
    turned = np.bincount(blocks[:-1][backwards & breaks], minlength=len(firsts)) > 0
    order = np.arange(len(seen))
    _reorder(rows, np.where(turned[blocks], (firsts + lasts)[blocks] - order, order))
    for flags in rows.flags:  # Some writers flag the last row, whichever it is.
        flags[lasts[turned]] |= flags[firsts[turned]]
        flags[firsts[turned]] = False
    rows.report(turned, "episodes were stored backwards in time, and were turned around")
    return True


def check_order(rows: Rows, breaks: Array, env: Environment | None) -> None:
    """Name shuffled rows. They are refused, unless each is a true transition by itself."""
    inner = np.flatnonzero(~rows.flagged[:-1])
    if len(inner) < _FEWEST_ROWS:
        return
    if rows.next_observations is None:
        _check_order_without_successors(rows, sample(inner), env)
    elif breaks[inner].mean() > 0.5:
        if rows.terminals_are_dones and rows.timeouts is None and rows.terminals.any():
            raise DataError(
                f"its rows are shuffled, so the time limits in {rows.keys['terminals']!r} cannot "
                "be told from terminals. Save the rows in time order, or add 'timeouts'"
            )
        rows.repairs.append(
            "its rows are shuffled: most do not start where the one before ended. Each is a true "
            "step, but episodes and their returns mean nothing until the rows are in time order"
        )


def _check_order_without_successors(rows: Rows, at: Array, env: Environment | None) -> None:
    """Unrelated neighbours may also be very noisy dynamics, so it takes a second sign."""
    seen, flagged = rows.observations, rows.flagged
    ratios = roughness(seen[at], seen[at + 1])
    if np.isnan(ratios).all() or np.nanmin(ratios) < 0.3:
        return
    lengths = episode_lengths(flagged)
    is_regular = len(lengths) > 1 and np.mean(lengths == lengths.max()) >= 0.5
    is_unrelated = not (np.abs(ratios - 1) > max(0.2, 3 / np.sqrt(len(at)))).any()
    if env is not None and probes.successors_lie_elsewhere(env, rows):
        is_shuffled = True
    elif is_regular:
        return
    elif len(lengths) > 1 and _copies_take_turns(seen, at, np.nanmedian(ratios)):
        is_shuffled = True
    elif env is not None:
        is_shuffled = is_unrelated and probes.moves_smoothly(env)
    else:  # A time limit would cut every episode at one length.
        cut = lengths[~rows.terminals[flagged]] if rows.ends is None else lengths[:0]
        is_shuffled = is_unrelated and len(cut) >= 3 and np.mean(cut == cut.max()) < 0.5
    fault = "its observations do not follow from one another, as if its rows were shuffled"
    if is_shuffled:
        raise DataError(
            f"{fault}, or several environments took turns. Save each episode's rows together "
            "and in time order, or add 'next_observations'"
        )
    if env is None and is_unrelated:
        rows.repairs.append(f"{fault}. If they are not in time order, every successor is wrong")


def _copies_take_turns(seen: Array, at: Array, usual: float) -> bool:
    """Whether rows resemble those a fixed distance on far more than their neighbours."""
    at = sample(at, 256)
    for copies in (*range(2, 33), 64, 128, 256):
        early = at[at + copies < len(seen)]
        ratios = roughness(seen[early], seen[early + copies])
        if len(early) >= _FEWEST_ROWS and np.mean(ratios < usual / 3) > 0.5:
            return True
    return False

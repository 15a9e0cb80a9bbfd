"""Finding the resets that no flag marks, and stored successors that lie beyond a reset."""

from collections.abc import Callable
from itertools import combinations
from math import gcd

import numpy as np

from cl_orl.data.flags import shows_limit
from cl_orl.data.rows import Rows
from cl_orl.data.steps import CHUNK, Steps, episode_lengths, roughness, sample, steps_taken
from cl_orl.envs.base import Array, Environment

# A step takes the maze's ant 0.3 at most.
_TELEPORT = 1.0
_USUAL_LIMITS = (50, 100, 200, 250, 500, 1000)
_SEARCHED_STEPS = 20_000
_ROWS_AT_ONCE = 8192
_KEPT = "steps jump as resets do, but have no flag, and were kept. Flag any that is a reset"
_JUMP = 5.0
"""A lone reset is at least this many times as large as the steps on either side of it."""
_HOMECOMING = 3.0
"""Or it ends at least this many times as near to the file's first observation as it began."""


def maze_resets(rows: Rows, env: Environment | None) -> Array | None:
    """Where x and y jump, if this is a maze recording that goes on past its goal, as D4RL's do.

    Without an environment that shows in D4RL's labels: the reward is the terminal flag, and both
    stay on while the goal is near.
    """
    seen, terminals = rows.observations, rows.terminals
    if rows.next_observations is not None or len(rows) < 2 or seen.shape[1] < 2:
        return None
    if not (env.is_maze if env else rows.ends is None and np.array_equal(rows.rewards, terminals)):
        return None
    moves = np.diff(seen[:, :2], axis=0)
    distances = np.hypot(*moves.T)
    jumps = distances > _TELEPORT
    if env is None:
        stays = np.count_nonzero(terminals[:-1] & terminals[1:] & ~jumps)
        teleports = not terminals.any() and (np.abs(moves[jumps]) > _TELEPORT).all(1).any()
        is_slow = np.mean(~jumps & (distances > _TELEPORT / 2)) < 0.01
        if not (is_slow and (stays > np.count_nonzero(terminals) / 2 or teleports)):
            return None
    return np.append(jumps, False) if jumps.mean() <= 0.5 else None


def unflagged_resets(rows: Rows, env: Environment | None) -> Array:
    """The rows that a reset follows, in a file whose successors are simply its next rows."""
    flagged = rows.flagged
    found = np.zeros_like(flagged)
    if rows.ends is not None or len(rows) < 2 or shows_limit(episode_lengths(flagged)):
        return found
    steps, taken = Steps(rows, flagged), steps_taken(flagged)
    taken[flagged] = taken[-1] = 0
    limit = _hidden_limit(steps, taken, env)
    if rows.next_observations is not None:
        # Stored successors are believed, unless the time limit or rewards of 0 say otherwise.
        cuts = found if limit is None else _every(limit, taken)
        if (env and taken.max() >= env.horizon) or not rows.rewards[cuts].any():
            return cuts
        rows.report(cuts, _KEPT)
        return found
    if limit is None:
        found[_lone_resets(rows, steps, env)] = True
        if env is None or rows.timeouts is not None:
            return found
        taken = steps_taken(flagged | found) * (taken > 0)
        cuts = np.flatnonzero(_every(limit := env.horizon, taken))
        # If resets show in this file, but none does at the limit, its episodes are longer.
        shows_resets = len(cuts) > 2 and steps.are_resets(np.flatnonzero(flagged[:-1]))
        if shows_resets and not steps.are_resets(cuts):
            return found
    found |= _every(limit, taken)
    return found


def _every(limit: int, taken: Array) -> Array:
    cuts: Array = (taken % limit == 0) & (taken > 0)
    return cuts


def _hidden_limit(steps: Steps, taken: Array, env: Environment | None) -> int | None:
    """The shortest time limit at whose multiples the recording resets, if there is one."""
    last = int(taken.argmax())
    longest = np.arange(last + 1 - taken[last], last + 1)[:_SEARCHED_STEPS]
    if len(steps.moving) == 0:
        return None
    known = env.horizon if env else None
    limits = {*_USUAL_LIMITS, known or 0}
    for measure in (steps.sizes, steps.homecomings):
        largest = np.sort(np.argsort(measure(longest))[-5:] + 1).tolist()
        limits |= {*largest, gcd(*largest), *(b - a for a, b in combinations(largest, 2))}
    late = np.flatnonzero(taken[: 10 * _SEARCHED_STEPS] > 2)
    for limit in sorted(limit for limit in limits if 2 < limit <= taken[last]):
        at = sample(late[taken[late] % limit == 0], 200)
        if len(at) and _are_resets(steps, at, searched=limit != known):
            return limit
    return None


def _are_resets(steps: Steps, at: Array, searched: bool) -> bool:
    # The steps of a fall are large too, but so are those before them.
    are_sudden = np.mean(steps.sizes(at) > 1.5 * steps.sizes(at - 1)) > 0.5
    if are_sudden and steps.stand_out(steps.sizes, at, searched):
        return True
    # A gait comes back to its first pose too, but within a few steps.
    come_home = at[0] >= 20 and np.mean(steps.homecomings(at) > 2) > 0.75
    return (come_home and steps.stand_out(steps.homecomings, at, searched)) or steps.converge(at)


def _lone_resets(rows: Rows, steps: Steps, env: Environment | None) -> Array:
    """Resets at irregular times. Jumps that might be the task's own are only reported."""
    flagged = rows.flagged
    at: Array = np.union1d(_sudden_jumps(steps), _returns_to_start(steps))
    at = at[~flagged[at]]
    if len(at) == 0 or not flagged[:-1].any():
        return at
    lasts = np.flatnonzero(np.append(flagged[:-1], True))
    lengths = np.diff(lasts, prepend=-1)
    timed_out = lengths[flagged[lasts] & ~rows.terminals[lasts]]
    limit = env.horizon if env else np.median(timed_out) if len(timed_out) else np.inf
    is_too_long = lengths[np.searchsorted(lasts, at)] > limit
    rows.report(~is_too_long, _KEPT)
    resets: Array = at[is_too_long]
    return resets


def _where(steps: Steps, holds: Callable[[slice], Array]) -> Array:
    chunks = (
        slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(steps.after), _ROWS_AT_ONCE)
    )
    return np.flatnonzero(np.concatenate([holds(chunk) for chunk in chunks]))


def _sudden_jumps(steps: Steps) -> Array:
    """The steps in which more than two thirds of the columns jump, and at least two."""
    needed = max(2, len(steps.moving) * 2 // 3 + (len(steps.moving) > 3))
    at = _where(steps, lambda at: (steps.moves(at) > _JUMP / 2).sum(1) >= needed)
    at = at[(at > 0) & (at < len(steps.after) - 1)]
    beside = np.maximum(steps.moves(at - 1), steps.moves(at + 1))
    jumps: Array = at[(steps.moves(at) > _JUMP * beside).sum(1) >= needed]
    return jumps


def _returns_to_start(steps: Steps) -> Array:
    """The steps in which the columns that move smoothly leap back to their first values."""
    before, after = (
        states[steps.ordinary][:, steps.moving] for states in (steps.before, steps.after)
    )
    smooth = np.flatnonzero(roughness(before, after) < 0.6)
    if len(smooth) < 3:
        return np.zeros(0, int)
    at = _where(steps, lambda at: steps.homecomings(at, smooth) > _HOMECOMING)
    moved, earlier = (steps.moves(rows)[:, smooth].mean(1) for rows in (at, np.maximum(at - 1, 0)))
    returns: Array = at[(moved > 2 * earlier) & (steps.homecomings(at) > _HOMECOMING)]
    return returns


def successors_beyond_resets(rows: Rows, ends: Array, breaks: Array) -> Array:
    """The last rows whose stored successor is the next episode's start, as after an auto-reset."""
    seen, successors = rows.observations, rows.next_observations
    assert successors is not None
    lasts, inner = np.flatnonzero((ends & ~breaks)[:-1]), np.flatnonzero(~ends[:CHUNK])
    if not (len(lasts) and len(inner)):
        return lasts[:0]
    # One long recording that was merely cut into episodes takes no jump at the cuts.
    longest_step = np.abs(successors[inner] - seen[inner]).max(0)
    jumps = (np.abs(successors[lasts] - seen[lasts]) > 1.5 * longest_step).any(1)
    is_every_end = len(lasts) == np.count_nonzero(ends[:-1])
    # D4RL's `qlearning_dataset` has them at its terminals only, having dropped the timeouts.
    is_every_terminal = np.array_equal(lasts, np.flatnonzero(rows.terminals[:-1]))
    if not (is_every_end or is_every_terminal):
        return lasts[:0]
    return lasts if jumps.mean() > 0.5 or Steps(rows, ends).are_resets(lasts) else lasts[:0]

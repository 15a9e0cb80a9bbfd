"""Finding a file's true episodes, and making transitions that never cross a reset."""

import numpy as np

from cl_orl.data import false_rows, flags, order, resets
from cl_orl.data.rows import DataError, Rows
from cl_orl.data.transitions import Transitions, episode_ids
from cl_orl.envs.base import Array, Environment


def repair(rows: Rows, env: Environment | None = None) -> Transitions:
    """The transitions in `rows`, which were recorded in `env` if that is known."""
    sizes = rows.observations.shape[1], rows.actions.shape[1]
    if env is not None and sizes != (env.observation_size, env.action_size):
        env = None  # It says nothing about this data, and the caller refuses the pair.
    _refuse_discrete(rows, env)
    false_rows.drop_padding(rows)
    has_successors = rows.next_observations is not None
    # Where the stored successor is not the next row.
    breaks = order.put_in_time_order(rows) if has_successors else np.zeros_like(rows.terminals)
    flags.refuse_inverted(rows, breaks, env)
    order.check_order(rows, breaks, env)
    if (jumps := resets.maze_resets(rows, env)) is not None:
        # D4RL marks every step near the goal as terminal, while the ant walks on.
        walks_on = rows.terminals & ~np.append(jumps[:-1], True)
        hidden, flagged = jumps, np.logical_or.reduce([rows.terminals & ~walks_on, *rows.flags[1:]])
    else:
        breaks = false_rows.drop_reset_steps(rows, breaks)
        flagged = rows.flagged
        hidden = np.zeros_like(breaks) if breaks.any() else resets.unflagged_resets(rows, env)
    ends = flagged | breaks | hidden
    rows.report((ends & ~flagged)[:-1], "episodes ended without a flag, and now time out")
    if not ends[-1]:
        rows.repairs.append("the last episode has no flag at its end, and now times out")
        ends[-1] = True
    flags.unflag_time_limits(rows, ends, env, in_maze=jumps is not None)
    unseen = _without_successor(rows, ends, breaks, hidden) if has_successors else ends
    return _transitions(rows, ends, unseen)


def _refuse_discrete(rows: Rows, env: Environment | None) -> None:
    """Whole numbers are a choice among actions, unless they are setpoints within the bounds."""
    actions = rows.actions
    # d3rlpy stores a discrete action as one column of floats that count from 0.
    counts = actions.shape[1] == 1 and actions.min() == 0 and (actions == 1).any()
    counts = counts and not (actions % 1).any()
    if not (counts or rows.integer_actions):
        return
    if env is not None:
        low, high = (np.asarray(bound) for bound in env.action_bounds)
        if ((low <= actions) & (actions <= high)).all() and not (counts and low.any()):
            return
    raise DataError(
        f"{rows.keys['actions']!r} holds discrete actions, and cl-orl learns continuous ones only"
        + ("" if env else ". If they are setpoints, name the environment that takes them")
    )


def _without_successor(rows: Rows, ends: Array, breaks: Array, hidden: Array) -> Array:
    """The episodes' last rows whose stored successor is not their true one."""
    unseen = hidden.copy() if rows.unseen is None else rows.unseen & ends
    unseen[resets.successors_beyond_resets(rows, ends, breaks)] = True
    crossing = unseen if rows.unseen is None else unseen & ~rows.unseen
    if crossing.any() and np.array_equal(crossing[:-1], ends[:-1]):
        rows.repairs.append("each episode's last successor lay beyond the reset, and was discarded")
        rows.next_observations = None
        return ends
    rows.report(crossing, "episodes' last successors lay beyond the reset, and were discarded")
    return unseen


def _transitions(rows: Rows, ends: Array, unseen: Array) -> Transitions:
    """Drop the timed-out rows among the `unseen`. A terminal needs no successor, and stays."""
    final_rewards, terminal_successors = None, rows.next_observations is not None
    if unseen.any():
        is_lost = unseen & ~rows.terminals
        if is_lost.all():
            raise DataError("none of its rows has a successor: every episode is one step long")
        rows.report(is_lost, "last steps of episodes have no successor, and were dropped")
        terminal_successors &= not (unseen & rows.terminals).any()
        lost, lasts = np.flatnonzero(is_lost), np.flatnonzero(ends)
        lasts = lasts[~is_lost[lasts] | (np.diff(lasts, prepend=-1) > 1)]  # those that keep a row
        final_rewards = rows.rewards[lasts] * is_lost[lasts]
        # A dropped row's observation is the successor of the row before. A terminal gets its own.
        is_unseen = unseen[lasts]
        final_observations = rows.observations[lasts[is_unseen]]
        false_rows.drop(rows, lost)
        lasts -= np.searchsorted(lost, lasts, side="right")
        if rows.next_observations is None:
            rows.next_observations = np.roll(rows.observations, -1, axis=0)
        rows.next_observations[lasts[is_unseen]] = final_observations
        ends = np.zeros_like(rows.terminals)
        ends[lasts] = True
    assert rows.next_observations is not None
    return Transitions(
        rows.observations,
        rows.actions,
        rows.rewards,
        rows.next_observations,
        rows.terminals,
        episode_ids(ends),
        infos=rows.infos,
        final_rewards=final_rewards,
        terminal_successors=terminal_successors,
        format=rows.format,
        repairs=tuple(rows.repairs),
        has_rewards=rows.has_rewards,
    )

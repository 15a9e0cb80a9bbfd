"""Checking what a file's flags mean: some are inverted, and some call a time limit a terminal."""

from collections.abc import Iterator

import numpy as np

from cl_orl.data import probes
from cl_orl.data.rows import DataError, Rows
from cl_orl.data.steps import differs, episode_lengths, roughness, sample
from cl_orl.envs.base import Array, Environment


def refuse_inverted(rows: Rows, breaks: Array, env: Environment | None) -> None:
    """Refuse a column that is true while episodes go on, as a mask or a `not_done` is."""
    for column, flags in (("terminals", rows.terminals), ("timeouts", rows.timeouts)):
        if flags is None or np.count_nonzero(flags) <= len(flags) / 2:
            continue
        # An ant may rest at its goal for most of a file, but then the other rows come in runs too.
        in_runs = np.count_nonzero(~flags[:-1] & ~flags[1:]) > np.count_nonzero(~flags) / 2
        if not in_runs and _goes_on(rows, flags, breaks) and not (env and probes.ends_at_once(env)):
            raise DataError(
                f"{rows.keys[column]!r} is true in {flags.mean():.0%} of the rows, and the "
                "recording goes on after them, so it seems inverted. It must be true only where "
                "an episode ends"
            )


def _goes_on(rows: Rows, flags: Array, breaks: Array) -> bool:
    """Whether the row after a flag usually continues the same episode."""
    at = sample(np.flatnonzero(flags[:-1]))
    if len(at) < 8:
        return False
    before, after = rows.observations[at], rows.observations[at + 1]
    if rows.next_observations is not None:
        if np.mean(~breaks[at] & differs(before, after)) < 0.6:
            return False
        if breaks.any() or not flags.all():
            return True
    moving = np.mean(before != after, axis=0) > 0.5
    ratios = roughness(before[:, moving], after[:, moving])
    return bool((ratios < min(0.6, 1 - 4 / np.sqrt(len(at)))).any())


def shows_limit(lengths: Array) -> bool:
    """Whether too many episodes have the greatest length for that to be chance."""
    longest = lengths.max(initial=0)
    count = np.count_nonzero(lengths == longest)
    if count < 2 or longest < 2:
        return False
    # The chance that an episode ends at any one step, judging by the steps just before.
    window = min(longest - 1, max(2, longest // 3))
    survived = lengths[lengths >= longest - window] - (longest - window)
    chance = (len(survived) - count + 1) / (np.minimum(survived + 1, window).sum() + 1)
    just_short = np.count_nonzero(lengths == longest - 1)
    chance = max(chance, just_short / (just_short + count))
    return bool(count == len(lengths) or chance ** (count - 1) < 1e-3)


def unflag_time_limits(rows: Rows, ends: Array, env: Environment | None, in_maze: bool) -> None:
    """Old Gym reported a time limit as `done`, and many files keep that as a terminal."""
    lasts, lengths = np.flatnonzero(ends), episode_lengths(ends)
    is_wrong = np.zeros_like(ends)
    if env is not None and not env.can_terminate:
        is_wrong = rows.terminals.copy()
    elif in_maze:
        is_wrong[lasts[lengths == lengths.max()]] = _end_at_usual_limit(rows, lasts, lengths, env)
    else:
        for episodes, is_likely in _suspects(rows, lasts, lengths, env):
            at, length = lasts[episodes], lengths[episodes][0]
            is_true = probes.terminates(env, rows, at, length) if env else None
            is_wrong[at] = is_likely if is_true is None else not is_true
    rows.report(is_wrong, "time limits were flagged as terminals, and now time out")
    rows.terminals[is_wrong] = False
    if not in_maze and rows.timeouts is not None and rows.terminals[rows.timeouts].all():
        note = "timeouts are all flagged as terminals too, and count as terminals"
        rows.report(rows.timeouts, note)


def _suspects(
    rows: Rows, lasts: Array, lengths: Array, env: Environment | None
) -> Iterator[tuple[Array, bool]]:
    """Groups of episodes whose terminals may be time limits, and whether the file suggests so."""
    terminal, longest = rows.terminals[lasts], lengths == lengths.max()
    timed_out = np.zeros_like(terminal) if rows.timeouts is None else rows.timeouts[lasts]
    is_doubled = bool(timed_out.any() and terminal[timed_out].all())
    may_be_dones = not rows.terminals_are_terminations and (is_doubled or rows.timeouts is None)
    # Where the two columns are equal, `timeouts` may instead be the one that marks every end.
    are_dones = may_be_dones and is_doubled
    are_dones = are_dones and (rows.terminals_are_dones or bool((terminal & ~timed_out).any()))
    if terminal[longest].all():
        piles_up = shows_limit(lengths) or (is_doubled and len(lasts) == 1)
        is_usual = _end_at_usual_limit(rows, lasts, lengths, env)
        is_flagged = is_doubled and bool(timed_out[longest].all())
        if piles_up or is_usual or is_flagged:
            yield longest, is_usual or (may_be_dones and piles_up) or (are_dones and is_flagged)
            timed_out = timed_out & ~longest
    if is_doubled and timed_out.any():
        yield timed_out, are_dones


def _end_at_usual_limit(rows: Rows, lasts: Array, lengths: Array, env: Environment | None) -> bool:
    """Whether all the longest episodes end in terminals, at the task's limit or a round length."""
    limit = lengths.max()
    longest = lasts[lengths == limit]
    is_round = limit % 50 == 0 and (len(longest) > 1 or len(lasts) == 1)
    is_usual = is_round or limit in (1000, env and env.horizon)
    return bool(is_usual and rows.terminals[longest].all())

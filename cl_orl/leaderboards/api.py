"""`cl_orl.leaderboard`, which the command line calls too."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_orl.config.spelling import split_numbers, whole_number
from cl_orl.errors import UsageError
from cl_orl.leaderboards.scores import Score, stored_scores
from cl_orl.leaderboards.standings import Standings
from cl_orl.leaderboards.tracks import REFERENCES, TRACKS, track_name
from cl_orl.sweeps.grid import listed

if TYPE_CHECKING:
    from cl_orl.leaderboards.entries import Entry

_OWN_SETTINGS = ("replay_alpha", "replay.", "select.")


def leaderboard(
    track: str,
    replay: Any = None,
    *,
    select: Any = None,
    memory: int | None = None,
    set: Mapping[str, Any] | None = None,
    seeds: Any = None,
    tune: bool = True,
    device: str = "auto",
    threads: int = 1,
    out: str | os.PathLike[str] = Path("results", "leaderboard"),
    workers: int | None = None,
    scheduler: Any = None,
    retries: int = 2,
    progress: bool = True,
) -> Standings:
    """Run a strategy on a track, and rank it among the stored baselines, which are not trained.

    The same call continues one that was stopped. `device`, `threads`, `workers`, `scheduler`,
    `retries` and `progress` are as in `cl_orl.sweep`.

    Args:
        track: `standard`, `small_memory`, `no_labels` or `transfer`.
        replay: The strategy, as in `cl_orl.run`. With None, the baselines are shown alone.
        select: Its selector.
        memory: The rows that it keeps of a task, on a track whose budget is in bytes.
        set: Settings of the strategy or the selector, which tuning then leaves alone.
        seeds: Some of the baselines' seeds. By default, all of them.
        tune: Whether it is first tuned as the baselines were.
        out: The folder for its trials and runs.

    Returns:
        The table, and the strategy's place in it.
    """
    name = track_name(track)
    baselines = _with_seeds([score for score in stored_scores() if score.track == name], seeds)
    if replay is None:
        if select is not None or memory is not None or set:
            raise UsageError("--select, --memory and --set go with --replay, which is missing.")
        return Standings(name, baselines)

    from cl_orl.leaderboards.entries import Entry, scored, tuned

    entry, folder = Entry(replay, select, memory, dict(set or {})), Path(out)
    _check(entry, name)
    work = {"device": str(device), "threads": threads, "workers": workers}
    work |= {"scheduler": scheduler, "retries": retries, "progress": progress}
    if tune:
        (entry,) = tuned(name, [entry], folder / "tuning" / name, work)
    cells = list(dict.fromkeys((score.sequence, score.seed) for score in baselines))
    own = scored(name, [entry], cells, folder / "runs", work)
    label = own[0].method + (" (yours)" if own[0].method in TRACKS[name].baselines else "")
    return Standings(name, [*baselines, *(replace(score, method=label) for score in own)], label)


def _with_seeds(scores: list[Score], seeds: Any) -> list[Score]:
    if seeds is None:
        return scores
    stored = sorted({str(score.seed) for score in scores})
    wanted = [str(whole_number(seed)) for seed in listed(split_numbers(seeds), "seeds")]
    if missing := [seed for seed in wanted if seed not in stored]:
        raise UsageError(f"The baselines have no seed {missing[0]}. They have {', '.join(stored)}.")
    return [score for score in scores if str(score.seed) in wanted]


def _check(entry: "Entry", track: str) -> None:
    """Refuse an entry that changes what the track fixes."""
    for key in entry.settings:
        if not key.lower().startswith(_OWN_SETTINGS):
            raise UsageError(
                f"The track fixes {key}. Only replay_alpha, replay.KEY and select.KEY can be set."
            )
    if entry.memory is not None and TRACKS[track].task_bytes is None:
        raise UsageError(f"The track {track} fixes the memory, at {TRACKS[track].budget}.")
    for part in entry.strategy.parts.values():
        if part.name in REFERENCES:
            raise UsageError(f"{part.name} is a reference, which cannot take a place.")
        if part.cls.sees_earlier_tasks:
            raise UsageError(f"{part.name} sees the earlier tasks' data, which no track allows.")

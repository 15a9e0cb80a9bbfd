"""Rebuild the leaderboard: tune the baselines, make their runs, and write every table from them.

    python benchmarks/reference.py [TRACK...] [--seeds 0,1] [--leave-out mw50]

It makes only the trials and runs that results/reference lacks, and stores the scores after each
seed. So it can be stopped at any time. The exit status is 1 if a target is missed.
"""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import typer
from outcome import conclude, launch
from reference_pages import Boards, publish

from cl_orl import leaderboard
from cl_orl.config.registry import BEST
from cl_orl.leaderboards.entries import Entry, scored, tuned
from cl_orl.leaderboards.scores import Score, store_scores, stored_scores
from cl_orl.leaderboards.tracks import REFERENCES, TRACKS, track_name
from cl_orl.reporting.result import OWNER, read_json, write_json

REFERENCE = Path(__file__).resolve().parent.parent / "results" / "reference"
SHARE_OF_JOINT, MOST_BEHIND, WITHOUT_LABELS, TRANSFER = 0.97, 1, 90, 10


def baselines(track: str, work: dict[str, Any]) -> list[Entry]:
    """The track's strategies with their tuned settings, and its references."""
    names = TRACKS[track].baselines
    strategies = [Entry(name) for name in names if name not in REFERENCES]
    references = [Entry(name) for name in names if name in REFERENCES]
    return tuned(track, strategies, REFERENCE / "tuning" / track, work) + references


def store(new: list[Score]) -> None:
    """Store these scores, in place of all that their tracks, sequences and seeds had."""
    cells = {(score.track, score.sequence, score.seed) for score in new}
    kept = [x for x in stored_scores() if (x.track, x.sequence, x.seed) not in cells]
    store_scores(sorted(kept + new, key=lambda x: (x.track, x.method, x.sequence, x.seed)))


def forget_working_folder() -> None:
    """A run notes where it was started, which is of no use in the repository."""
    for file in REFERENCE.rglob(OWNER):
        content = read_json(file)
        content["command"]["plan"]["folder"] = "."
        write_json(file, content)


def misses(boards: Boards) -> Iterator[str]:
    """Where `--replay best`, or the suite itself, falls short of its targets."""
    for name in ("standard", "small_memory"):
        board = boards[name]
        for sequence in board.seeds:
            scores = {method: board.mean(method, sequence).value for method in board.methods}
            if (share := scores[BEST] / scores["joint"]) < SHARE_OF_JOINT:
                yield f"{name} {sequence}: {share:.1%} of joint"
            for method in board.ranked:
                if (gap := scores[method] - scores[BEST]) > MOST_BEHIND:
                    yield f"{name} {sequence}: {gap:.1f} behind {method}"
    if (score := boards["no_labels"].mean(BEST).value) < WITHOUT_LABELS:
        yield f"no_labels: {score:.1f}"
    if (gain := boards["transfer"].mean(BEST, less="independent").value) < TRANSFER:
        yield f"transfer: {gain:.1f} above independent"
    for name, board in boards.items():
        pairs = list(combinations(board.methods, 2))
        apart = sum(board.differ(*pair) for pair in pairs)
        print(f"{name}: {apart} of {len(pairs)} pairs differ beyond their intervals.")
        if apart < len(pairs) / 2:
            yield f"{name}: too few pairs differ"
        if any(len(board.seeds.get(k, ())) < x.seeds for k, x in TRACKS[name].events.items()):
            yield f"{name}: seeds are missing"


def main(
    tracks: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: str = "0,1,2,3,4",
    leave_out: str = "",
    device: str = "cpu",
) -> None:
    work = {"device": device, "threads": 1, "workers": None, "scheduler": None}
    work |= {"retries": 2, "progress": True}
    entries = {track: baselines(track, work) for track in map(track_name, tracks or TRACKS)}
    for seed in map(int, seeds.split(",")):
        for track, own in entries.items():
            events = TRACKS[track].events.items()
            cells = [
                (k, seed) for k, x in events if seed < x.seeds and k not in leave_out.split(",")
            ]
            store(scored(track, own, cells, REFERENCE / "runs", work) if cells else [])
    forget_working_folder()
    publish(boards := {track: leaderboard(track) for track in TRACKS})
    conclude(None, None, list(misses(boards)))


if __name__ == "__main__":
    launch(main)

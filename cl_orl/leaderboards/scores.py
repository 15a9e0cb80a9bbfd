"""The scores of runs on a track, and the file in which those of the baselines come with cl-orl."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cl_orl.files import atomic
from cl_orl.reporting.identity import digest
from cl_orl.reporting.runs import read_run

BASELINES = Path(__file__).with_name("baselines.csv")


@dataclass(frozen=True)
class Score:
    """What the leaderboard needs of one run."""

    track: str
    method: str
    sequence: str
    seed: int
    performance: float
    forgetting: float
    task_bytes: float
    """The most that it carried out of a task, divided by the number of tasks before the last."""
    rehearsed_rows: int
    settings: str
    """Those that tuning or the user chose, as `--set` takes them."""
    revision: int
    data: str
    """A hash of the sequence's data and simulators."""

    @classmethod
    def of(cls, result: Path, track: str, sequence: str, chosen: Mapping[str, Any]) -> "Score":
        """Read a run's result.json. `chosen` has the settings that were tuned or given."""
        run = read_run(result)
        return cls(
            track,
            run.settings["replay"],
            sequence,
            run.seed,
            round(run.measures["performance"], 3),
            round(run.measures["forgetting"], 3),
            round(run.measures["memory_bytes"] / (len(run.tasks) - 1), 1),
            int(run.measures["rehearsed_rows"]),
            " ".join(f"{key}={value}" for key, value in chosen.items()),
            run.settings["revision"],
            digest(dict(run.sequence))[:12],
        )


def stored_scores() -> list[Score]:
    """The baselines' scores on every track."""
    with BASELINES.open(encoding="utf-8", newline="") as file:
        return TypeAdapter(list[Score]).validate_python(list(csv.DictReader(file)))


def store_scores(scores: Iterable[Score]) -> None:
    """Replace the baselines' scores."""
    with atomic(BASELINES) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(Score)], lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(asdict, scores))

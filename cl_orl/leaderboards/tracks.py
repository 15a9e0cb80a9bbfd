"""The tracks of the suite: what each runs, within which budgets, and what it tunes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cl_orl.config.spelling import usual_name
from cl_orl.errors import unknown_name

SUITE = "Retain"
LEARNER = "bc"
"""Cloning is the cheapest learner and the steadiest, so the differences are the strategies'."""
REPLAY_BATCH = 64
TRIALS = 4
"""What every strategy gets for tuning, each with one seed. The first has its defaults."""
REFERENCES = ("joint", "independent", "none")
"""These show the range of the scores. They are neither tuned nor ranked."""
_FINAL_SCORES = {"eval_points": 1, "eval_tasks": "latest"}


@dataclass(frozen=True)
class Event:
    """One sequence of a track."""

    dataset: Any
    """As `--dataset` takes it."""
    tasks: tuple[int, ...] | None = None
    memory: int | None = None
    """The rows of a task that may be kept, if that is not the track's own number."""
    seeds: int = 5
    """It is run with so many seeds, from 0."""


@dataclass(frozen=True)
class Track:
    """Sequences and budgets under which strategies are compared."""

    budget: str
    """What may be kept, in words."""
    events: Mapping[str, Event]
    tuning: tuple[Any, ...]
    """The sequences that it tunes on. They have none of the tasks of its `events`."""
    baselines: tuple[str, ...]
    """The strategies and references whose scores are stored."""
    rows: Mapping[str, int]
    """The option `memory` or `memory_total`."""
    steps: int = 2000
    settings: Mapping[str, Any] = field(default_factory=dict)
    task_bytes: int | None = None
    """The most that may be carried, for each task before the last."""

    def options(self) -> dict[str, Any]:
        """The options of `sweep` and `tune` that are the same for every strategy."""
        settings = {**_FINAL_SCORES, **self.settings}
        return {"algo": LEARNER, "steps": self.steps, "set": settings}


def _sequence(family: str, tasks: str, quality: str, **more: Any) -> dict[str, Any]:
    entries = [{"task": f"{family}:{task}", "generate": quality, **more} for task in tasks.split()]
    return {"name": f"{family}_tuning", "tasks": entries}


_HEADINGS = (6, 17, 36, 3, 10, 4, 26, 34)
_OTHER_HEADINGS = _sequence("ant_dir", "0 12 25 41", "medium")
_OTHER_SPEEDS = _sequence("cheetah_vel", "12 20 28 35", "medium")
_OTHER_OBJECTS = _sequence(
    "metaworld", "coffee-pull pick-place sweep-into peg-insert-side basketball", "expert"
)
_OTHER_SCARCE_SPEEDS = _sequence(
    "cheetah_vel", "11 14 17 20 23 26 29 32 35 38", "medium", transitions=1000
)

TRACKS = {
    "standard": Track(
        "100 rows a task",
        {
            "cw10": Event("cw10_expert"),
            "ant8": Event("ant_dir_medium", _HEADINGS),
            "gravity": Event("cheetah_gravity_medium"),
            "mix": Event("mix_expert_v0"),
        },
        (_OTHER_OBJECTS, _OTHER_HEADINGS),
        ("mixture", "distill", "bc", "orl", "ewc", "joint", "none"),
        {"memory": 100},
    ),
    "small_memory": Track(
        "10 kB a task",
        # Each `memory` is the most transitions that fit, with a stored action for each.
        {
            "cw10": Event("cw10_expert", memory=27),
            "ant8": Event("ant_dir_medium", _HEADINGS, memory=33),
            "gravity": Event("cheetah_gravity_medium", memory=44),
            "mix": Event("mix_expert_v0", memory=49),
            "mw50": Event("mw50_expert", memory=27, seeds=3),
        },
        (_OTHER_HEADINGS, _OTHER_SPEEDS),  # mw50 has every task of Meta-World.
        ("mixture", "bc", "orl", "joint", "none"),
        {"memory": 33},
        task_bytes=10_000,
    ),
    "no_labels": Track(
        "1,000 rows in all, and no task labels",
        {"cw10": Event("cw10_expert")},
        (_OTHER_OBJECTS,),
        ("mixture", "distill", "bc", "orl", "joint", "none"),
        {"memory_total": 1000},
        settings={"heads": "single"},
    ),
    "transfer": Track(
        "100 rows a task",
        {"scarce": Event("cheetah_vel_scarce")},
        (_OTHER_SCARCE_SPEEDS,),
        ("mixture", "distill", "bc", "orl", "ewc", "joint", "independent", "none"),
        {"memory": 100},
        # `independent` does best with about this many. With more, it memorises the actions' noise.
        steps=150,
    ),
}


def track_name(name: str) -> str:
    """The standard spelling of a track's name, or a `UsageError` if there is no such track."""
    name = usual_name(name.replace("-", "_"), TRACKS)
    if name not in TRACKS:
        raise unknown_name("track", name, TRACKS)
    return name

"""The ids of official datasets, and what is known of each without opening it."""

import csv
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cl_orl.files import FAMILY_FOLDER

# The random and expert returns in D4RL's infos.py, for v0 and v2 alike.
_D4RL_REFERENCES = {
    "hopper": (-20.272305, 3234.3),
    "halfcheetah": (-280.178953, 12135.0),
    "walker2d": (1.629008, 4592.3),
    "ant": (-325.6, 3879.7),
    "antmaze": (0.0, 1.0),
}


@dataclass(frozen=True)
class D4rlFile:
    """One of D4RL's published datasets, and where to download it."""

    id: str
    path: str
    """Below D4RL's base URL."""
    sha256: str
    """Empty where no checksum has been published."""
    task: str
    """The task that it was recorded in. Empty where cl-orl has no simulator for it."""
    quality: str
    """The generated data that is most like it, if there is any."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def references(self) -> tuple[float, float] | None:
        return _D4RL_REFERENCES.get(self.id.partition("-")[0])


@cache
def d4rl_files() -> dict[str, D4rlFile]:
    with (FAMILY_FOLDER / "d4rl.csv").open(encoding="utf-8", newline="") as table:
        return {row["id"]: D4rlFile(**row) for row in csv.DictReader(table)}


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def is_minari_id(name: str) -> bool:
    """Whether this is written like `mujoco/hopper/medium-v0`.

    An id without a namespace must be on disk, or any misspelt D4RL id would be fetched.
    """
    well_formed = re.fullmatch(r"([\w-]+/)*[\w-]+-v\d+", name) is not None
    return well_formed and ("/" in name or (minari_root() / name).is_dir())


def usual_spelling(name: str) -> str:
    """An official id in the letter case that its publisher uses. Any other name is unchanged."""
    lower = name.lower()
    if lower in d4rl_files():
        return lower
    if not is_minari_id(lower) or (minari_root() / name).is_dir():
        return name
    group, _, rest = lower.partition("/")
    return {"d4rl": f"D4RL/{rest}", "mujoco": lower}.get(group, name)

"""The task families: their parameters, behaviours and reference returns, read from tasks/."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from cl_orl.envs.ant import AntDir, D4rlAnt
from cl_orl.envs.antmaze import AntMaze
from cl_orl.envs.base import BuiltIn
from cl_orl.envs.cheetah import CheetahDir, CheetahGravity, CheetahVel
from cl_orl.envs.locomotion import HalfCheetah, Hopper, Walker2d, WalkerParams
from cl_orl.envs.physics import Physics
from cl_orl.envs.sawyer import Sawyer
from cl_orl.errors import UsageError, unknown_name
from cl_orl.files import FAMILY_FOLDER
from cl_orl.validation import checked


class Family(NamedTuple):
    """A kind of task, such as `cheetah_dir`: its simulator, and how its data is generated."""

    cls: type[BuiltIn]
    transitions: int
    """How many a generated dataset has by default."""
    one_policy: bool = False
    """Whether its behaviour policies take the task's parameters, and so serve any."""
    steps_factor: int = 1
    """How many times its usual updates the `quick` preset gives a learner on these tasks."""
    has_sparse_reward: bool = False
    is_slow: bool = False
    """Whether scoring takes longer than learning, so that runs by default play fewer episodes."""


# A policy has to learn a gait for every heading, and the heading for every place.
_MAZE = Family(AntMaze, 50_000, one_policy=True, steps_factor=3, has_sparse_reward=True)
FAMILIES = {
    "cheetah_dir": Family(CheetahDir, 50_000),
    "cheetah_vel": Family(CheetahVel, 50_000, one_policy=True),
    "cheetah_gravity": Family(CheetahGravity, 50_000, one_policy=True),
    "ant_dir": Family(AntDir, 50_000, one_policy=True),
    "walker_dir": Family(WalkerParams, 50_000, one_policy=True),
    "hopper": Family(Hopper, 100_000),
    "halfcheetah": Family(HalfCheetah, 100_000),
    "walker2d": Family(Walker2d, 100_000),
    "ant": Family(D4rlAnt, 100_000),
    "antmaze": _MAZE,
    "ant_umaze": _MAZE,
    "metaworld": Family(Sawyer, 10_000, is_slow=True),
}


@cache
def family_file(family: str, name: str) -> list[dict[str, Any]]:
    """One entry per task of the family. A family without behaviours has empty ones."""
    path = FAMILY_FOLDER / family / f"{name}.json"
    if name != "tasks" and not path.exists():
        return [{} for _ in family_file(family, "tasks")]
    return list(json.loads(path.read_bytes()))


@dataclass(frozen=True, eq=False)
class FamilyTask:
    """One task of a family, written `cheetah_dir:0`, with any `changes` to its parameters."""

    family: str
    number: int
    changes: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, name: str, changes: Mapping[str, Any] | None = None) -> "FamilyTask":
        family, _, number = name.lower().partition(":")
        if family not in FAMILIES:
            raise unknown_name("task family", family, FAMILIES)
        names = [row.get("name") for row in family_file(family, "tasks")]
        if names[0] and not number.isdecimal():
            # Papers and folders add the version, as in `push-wall-v2`.
            if (own := re.sub("-v[23]$", "", number.replace("_", "-"))) not in names:
                raise unknown_name(f"task of {family}", number, list(map(str, names)))
            number = str(names.index(own))
        if not number.isdecimal() or int(number) >= len(names):
            raise UsageError(
                f"There is no task {name!r}: {family} has tasks 0 to {len(names) - 1}, as in "
                f"{family}:0."
            )
        known = [key for key in signature(FAMILIES[family].cls).parameters if key != "name"]
        known += Physics._fields
        for key in changes or {}:
            if key not in known:
                raise unknown_name(f"parameter of {family}:", key, known)
        return cls(family, int(number), _checked(FAMILIES[family].cls, changes or {}))

    def __str__(self) -> str:
        return f"{self.family}:{self.name}"

    @property
    def name(self) -> str:
        """What follows the colon: its name if the family's tasks have names, or else its number."""
        return str(self.parameters.get("name", self.number))

    @property
    def parameters(self) -> dict[str, Any]:
        return family_file(self.family, "tasks")[self.number] | dict(self.changes)

    @property
    def inertia(self) -> str | None:
        """That of its capsules, or None in a family that has no choice of it."""
        own = signature(FAMILIES[self.family].cls).parameters.get("inertia")
        return None if own is None else str(self.changes.get("inertia", own.default))

    @property
    def is_changed(self) -> bool:
        """Whether the changes make it another task. Rounding and inertia do not."""
        own = Physics()._asdict() | family_file(self.family, "tasks")[self.number]
        changed = {key: value for key, value in self.changes.items() if key != "inertia"}
        return any(key not in own or not _close(value, own[key]) for key, value in changed.items())

    @cached_property
    def env(self) -> BuiltIn:
        own = self.parameters
        physics = Physics(**{key: own.pop(key) for key in Physics._fields if key in own})
        try:
            env = FAMILIES[self.family].cls(**own)
        except ValueError as error:
            raise UsageError(f"The parameters of {self} do not fit its robot: {error}.") from None
        env.change(physics)
        return env

    @property
    def references(self) -> dict[str, float]:
        """The measured mean return of each behaviour, with the task's own parameters."""
        return family_file(self.family, "returns")[self.number]

    @property
    def medium_noise(self) -> float | None:
        """The noise at which the task's script, if it has one, succeeds about half of the time."""
        return family_file(self.family, "behaviours")[self.number].get("medium_noise")

    def behaviour_files(self, quality: str) -> list[Path]:
        """The weights behind one quality of data: several, for `medium_replay`."""
        names = family_file(self.family, "behaviours")[self.number].get(quality, [])
        return [FAMILY_FOLDER / f"{name}.safetensors" for name in names]


def _checked(cls: type[BuiltIn], changes: Mapping[str, Any]) -> dict[str, Any]:
    hints = get_type_hints(cls.__init__, include_extras=True)
    hints |= get_type_hints(Physics, include_extras=True)
    values = {}
    for key, value in changes.items():
        adapter = TypeAdapter(hints[key], config=ConfigDict(allow_inf_nan=False))
        values[key] = checked(adapter.validate_python, value, f"The parameter {key}".format)
    return values


def _close(left: Any, right: Any) -> bool:
    if isinstance(left, str) or np.shape(left) != np.shape(right) or left is None:
        return bool(left == right)
    return bool(np.allclose(left, right, rtol=0, atol=1e-4))

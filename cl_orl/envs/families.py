"""The task families: their parameters and reference returns, read from tasks/."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cl_orl.envs.base import Environment
from cl_orl.envs.cheetah import CheetahDir
from cl_orl.errors import UsageError, unknown_name
from cl_orl.files import FAMILY_FOLDER

FAMILIES: dict[str, type[Environment]] = {"cheetah_dir": CheetahDir}


@dataclass(frozen=True)
class FamilyTask:
    """One task of a family, written `cheetah_dir:0`."""

    family: str
    number: int

    @classmethod
    def parse(cls, name: str) -> "FamilyTask":
        family, _, number = name.partition(":")
        if family not in FAMILIES:
            raise unknown_name("task family", family, FAMILIES)
        count = len(_read(family, "tasks.json"))
        if not number.isdecimal() or int(number) >= count:
            raise UsageError(f"There is no task {name!r}: {family} has tasks 0 to {count - 1}.")
        return cls(family, int(number))

    def __str__(self) -> str:
        return f"{self.family}:{self.number}"

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return dict(_read(self.family, "tasks.json")[self.number])

    @cached_property
    def env(self) -> Environment:
        return FAMILIES[self.family](**self.parameters)

    @cached_property
    def references(self) -> dict[str, float]:
        """The measured mean return of each behaviour: random, medium and expert."""
        return dict(_read(self.family, "returns.json")[self.number])

    def behaviour_file(self, quality: str) -> Path:
        return FAMILY_FOLDER / self.family / f"{quality}-{self.number}.safetensors"


def _read(family: str, name: str) -> Any:
    return json.loads((FAMILY_FOLDER / family / name).read_bytes())

"""What a result records of one task's data: an entry of its `provenance.datasets`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel
from typing_extensions import TypedDict

from cl_orl.tasks.sequence_file import Part, Quality, Role

Origin = Literal["generated", "official", "file", "none"]
Scale = Literal["measured", "measured_idle", "d4rl", "minari", "given", "success"]
MEASURED = ("measured", "measured_idle")
"""The scales that cl-orl finds for itself, from a task's simulator."""


class RecordedReferences(TypedDict):
    """The returns, or the success rates, that score 0 and 100, and where they come from."""

    random: float
    expert: float
    source: Scale


class HeldOut(TypedDict):
    """The part of a task's data on which it was scored, in place of a simulator."""

    share: float
    rows: int
    action_variance: float


class Facts(BaseModel):
    """Where a task's data came from, and its sizes. docs/formats.md describes each field."""

    environment: dict[str, Any]
    origin: Origin
    quality: Quality | None
    path: str | None
    part: Part | None
    sha256: str
    transitions: int
    mean_return: float
    observation_size: int
    action_size: int
    action_bounds: tuple[Any, Any]
    references: RecordedReferences | None
    success_rate: float | None = None
    is_metaworld_v2: bool = False
    has_rewards: bool = True
    held_out: HeldOut | None = None
    columns: dict[Role, list[str]] = {}


def scored_measure(references: Mapping[str, Any] | None) -> str:
    """Which measure of an episode these references put on a scale: `success` or `return`."""
    return "success" if references and references["source"] == "success" else "return"

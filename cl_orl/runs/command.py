"""What run.json records beside a run's identity, so that `cl-orl resume` can go on from it."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from cl_orl.settings import ROLES
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence_file import TaskEntry

if TYPE_CHECKING:
    from cl_orl.config.run_config import RunConfig


class StoredPlan(BaseModel):
    """The fields of a `Plan`."""

    name: str
    entries: list[TaskEntry]
    folder: Path
    data_dir: Path | None
    is_macaw: bool


class Command(BaseModel):
    """What resuming needs beyond a run's identity. Folders of cl-orl 0.1.0 have none of it."""

    preset: str | None = None
    set: dict[str, Any] = {}
    plan: StoredPlan | None = None
    """None if JSON cannot hold it, as with data that was given as an object."""


def command_of(plan: Plan, settings: "RunConfig") -> dict[str, Any]:
    """The `Command` of a run, as JSON."""
    unrecorded = {key: value for key, value in settings.general if not ROLES[key].recorded}
    stored = StoredPlan(**vars(plan)) if all(map(_fits_json, plan.entries)) else None
    command = Command(preset=settings.general.preset, set=unrecorded, plan=stored)
    return command.model_dump(mode="json", exclude_unset=True)


def _fits_json(entry: TaskEntry) -> bool:
    try:
        json.dumps([entry.params, entry.env_kwargs], allow_nan=False)
    except (TypeError, ValueError):
        return False
    return isinstance(entry.data, str | os.PathLike | None)

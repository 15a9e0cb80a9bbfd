"""The content of result.json."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from cl_orl.errors import UsageError
from cl_orl.files import atomic
from cl_orl.validation import checked

FORMAT = 1
RESULT, OWNER, DIVERGED, KEPT = "result.json", "run.json", "diverged.json", "kept"
"""Names in a run's folder."""
SomeResult = TypeVar("SomeResult", bound="Result")


class ModelErrors(BaseModel):
    """A dynamics model's mean squared errors, on the rows that each task held out."""

    holdout_error: list[list[float | None]]
    no_change_error: list[float]


class Result(BaseModel):
    """A finished run. docs/formats.md describes each field."""

    format: int = FORMAT
    config: dict[str, Any]
    provenance: dict[str, Any]
    tasks: list[str]
    returns: list[list[float | None]]
    scores: list[list[float | None]]
    curves: list[dict[str, Any]]
    metrics: dict[str, float | None]
    cost: dict[str, int | float]
    policies: list[list[str]]
    dynamics: ModelErrors | None = None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())

    @classmethod
    def read(cls: type[SomeResult], path: Path, **extra: Any) -> SomeResult:
        content = read_json(path) | extra
        return checked(cls.model_validate, content, lambda key: f"In {path}, {key}")


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read one of a run's JSON files, of a format that this version knows."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content["format"]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged, or is not cl-orl's. Restore it, or use another folder."
        ) from error
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}, from a newer cl-orl. Upgrade cl-orl.")
    return content

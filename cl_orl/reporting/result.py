"""The schema of result.json, for writing a result, opening it and reporting on it.

docs/formats.md describes each field. Keys that the schema does not name are kept as they are.
"""

import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, with_config
from typing_extensions import NotRequired, TypedDict

from cl_orl.errors import UsageError
from cl_orl.files import atomic
from cl_orl.settings import EvalSchedule
from cl_orl.tasks.facts import Facts
from cl_orl.validation import checked

FORMAT = 1
RESULT, OWNER, DIVERGED, KEPT = "result.json", "run.json", "diverged.json", "kept"
"""Names in a run's folder."""
SomeResult = TypeVar("SomeResult", bound="Result")
Row = list[float | None]
"""One number for each task, or None for a task that was not scored or has no simulator."""
_OPEN = ConfigDict(extra="allow", allow_inf_nan=False)


def _fitting(model: type[BaseModel]) -> AfterValidator:
    """Check a dictionary against a model, and leave it a dictionary."""

    def check(content: dict[str, Any]) -> dict[str, Any]:
        model.model_validate(content)
        return content

    return AfterValidator(check)


class RunName(BaseModel):
    """The keys that every `config`, and every identity, has."""

    dataset: str
    tasks: list[str] = Field(min_length=1)
    algo: str
    replay: str
    seed: StrictInt


@with_config(_OPEN)
class Machine(TypedDict):
    """What a run, or a part of it, was computed on."""

    device: str
    hardware: str
    threads: int
    precision: NotRequired[str]
    """The oldest results lack it, and were computed in float32."""
    versions: dict[str, str]


@with_config(_OPEN)
class Provenance(Machine):
    """A run's data and code, the machine that finished it, and any earlier machines."""

    datasets: list[Annotated[dict[str, Any], _fitting(Facts)]]
    plugins: dict[str, str]
    code: NotRequired[dict[str, Any]]
    family_settings: NotRequired[dict[str, tuple[Any, Any]]]
    resumed_from: list[Machine]


@with_config(_OPEN)
class CurvePoint(TypedDict):
    """One evaluation. `task` is the one being learned, or None before training."""

    updates: int
    task: int | None
    episodes: int
    returns: Row
    scores: Row


@with_config(_OPEN)
class Cost(TypedDict):
    """What a run took. Results of cl-orl 0.1.0 lack the last three."""

    updates: int
    online_steps: NotRequired[int]
    """With `--online`, the steps of interaction in all tasks together."""
    train_seconds: float
    total_seconds: float
    parameters: int
    memory_bytes: int
    peak_bytes: NotRequired[int]
    rehearsed_rows: NotRequired[int]
    added_parameters: NotRequired[int]


class ModelErrors(BaseModel):
    """A dynamics model's mean squared errors, on the rows that each task held out."""

    holdout_error: list[list[float | None]]
    no_change_error: list[float]


class Result(BaseModel):
    """The content of a finished run's result.json."""

    model_config = ConfigDict(allow_inf_nan=False)

    format: int = FORMAT
    config: Annotated[dict[str, Any], _fitting(RunName)]
    provenance: Provenance
    tasks: list[str]
    returns: list[Row]
    scores: list[Row]
    action_errors: list[Row] | None = None
    """With `held_out`, the mean squared errors behind the scores, which are then action fits."""
    curves: list[CurvePoint]
    metrics: dict[str, float | None]
    cost: Cost
    policies: list[list[str | None]]
    dynamics: ModelErrors | None = None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())

    @classmethod
    def read(cls: type[SomeResult], path: Path, **extra: Any) -> SomeResult:
        """Open and check a result.json. `extra` has the further fields of a subclass."""
        content = read_json(path) | extra
        result = checked(cls.model_validate, content, lambda key: f"In {path}, {key}")
        if not result._fits_its_tasks():
            raise UsageError(f"{path} is damaged: its scores do not fit its tasks. Restore it.")
        return result

    def _fits_its_tasks(self) -> bool:
        count = len(self.config["tasks"])
        rows = [*self.scores, *self.returns, *(point["scores"] for point in self.curves)]
        return (
            len(self.scores) == len(self.returns) == count + 1
            and {len(self.tasks), len(self.provenance["datasets"]), *map(len, rows)} == {count}
            and {point["task"] for point in self.curves} == {None, *range(count)}
            and self._has_every_score()
        )

    def _has_every_score(self) -> bool:
        """Whether the matrix has just the entries that `eval_tasks` and the simulators give."""
        schedule = EvalSchedule.model_construct(eval_tasks=self.config.get("eval_tasks", "all"))
        count, final = len(self.tasks), self.scores[-1]
        return all(
            (score is None) == (final[task] is None or task not in scored)
            for stage, row in zip([None, *range(count)], self.scores, strict=True)
            for scored in [schedule.scored_tasks(count, stage)]
            for task, score in enumerate(row)
        )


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

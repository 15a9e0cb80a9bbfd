"""The options of a run, checked as far as is possible without importing PyTorch."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from cl_orl.config.names import usual_choice, usual_setting
from cl_orl.config.spelling import split_numbers
from cl_orl.config.values import UserValues
from cl_orl.errors import UsageError
from cl_orl.tasks.sequence_file import MOST_TASKS
from cl_orl.validation import checked

Device = Annotated[str, AfterValidator(str.lower)]
TaskNumbers = Annotated[
    list[Annotated[int, Field(ge=0)]],
    Field(min_length=1, max_length=MOST_TASKS),
]


def task_numbers(tasks: Any) -> list[int] | None:
    adapter: TypeAdapter[list[int] | None] = TypeAdapter(TaskNumbers | None)
    return checked(adapter.validate_python, split_numbers(tasks), lambda key: "--tasks")


class Options(UserValues):
    """How a sequence is learned. None leaves the choice to the preset or the machine."""

    algo: Any
    replay: Any
    select: Any
    memory: int | None = Field(ge=1)
    memory_total: int | None = Field(None, ge=1)
    steps: int | None = Field(ge=1, le=10**9)
    preset: Literal["quick", "paper"]
    seed: int = Field(ge=0, lt=2**63)
    device: Device
    threads: int | None = Field(ge=1, le=1024)
    out: Path | None
    set: Mapping[str, Any]

    @field_validator("algo", "replay", "select")
    @classmethod
    def _usual_choice(cls, choice: Any, info: ValidationInfo) -> Any:
        return usual_choice(str(info.field_name), choice)

    @field_validator("set")
    @classmethod
    def _usual_keys(cls, given: Mapping[str, Any], info: ValidationInfo) -> Mapping[str, Any]:
        settings: dict[str, Any] = {}
        for key, value in (usual_setting(*pair, info.data) for pair in given.items()):
            if key in settings:
                raise ValueError(f"{key} is given twice. Keep the value that you mean")
            settings[key] = value
        return settings

    @classmethod
    def check(cls, **values: Any) -> "Options":
        options = checked(cls.model_validate, values, flag)
        if options.memory and options.memory_total:
            raise UsageError(
                "--memory counts the rows of each task, and --memory-total those of all tasks "
                "together. Give only one of them."
            )
        return options


def flag(key: str) -> str:
    """An option's name on the command line."""
    return "--" + key.partition("[")[0].replace("_", "-")


def _number_or_range(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"it must be a positive number or `range`, not {value!r}") from None


class Extras(UserValues):
    """The settings of `--set` that belong to neither the learner nor the strategy."""

    heads: Literal["per_task", "single", "one_hot"] = "per_task"
    replay_batch: int = Field(64, ge=1, le=65_536)
    replay_alpha: float | None = Field(None, ge=0)
    replay_critic: bool = True
    replay_model: bool = False
    n_begin_steps: int = Field(0, ge=0)
    reward_scale: Annotated[
        Annotated[float, Field(gt=0)] | Literal["range"], WrapValidator(_number_or_range)
    ] = 1.0
    reward_shift: float = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    capture: bool = True
    eval_episodes: int = Field(50, ge=1, le=10_000)
    curve_episodes: int = Field(10, ge=1, le=10_000)
    eval_points: int = Field(4, ge=1, le=10_000)
    checkpoint_seconds: float = Field(30.0, ge=0)
    logs: list[Literal["csv", "tensorboard", "wandb", "none"]] = ["csv"]


DEFAULT_MEMORY = 1000
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {},
    "paper": {"eval_episodes": 100, "curve_episodes": 20, "eval_points": 30},
}
"""What a preset sets for every learner. Each learner adds its budget and its sizes."""

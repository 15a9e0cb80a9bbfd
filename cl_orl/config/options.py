"""The options of a run, checked as far as is possible without importing PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from cl_orl.config.names import usual_choice, usual_setting
from cl_orl.config.spelling import split_numbers
from cl_orl.config.values import UserValues
from cl_orl.errors import UsageError
from cl_orl.settings import MainSettings
from cl_orl.tasks.sequence_file import MOST_TASKS
from cl_orl.validation import checked

Device = Annotated[str, AfterValidator(str.lower)]
TaskNumbers = Annotated[
    list[Annotated[int, Field(ge=0)]],
    Field(min_length=1, max_length=MOST_TASKS),
]


def task_numbers(tasks: Any) -> list[int] | None:
    """The value of `--tasks`, as a list."""
    adapter: TypeAdapter[list[int] | None] = TypeAdapter(TaskNumbers | None)
    return checked(adapter.validate_python, split_numbers(tasks), lambda key: "--tasks")


class Options(UserValues, MainSettings):
    """What a user asks of one run. None leaves the choice to the preset or the machine."""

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
        """These values as options, or a `UsageError` that names the first bad one."""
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

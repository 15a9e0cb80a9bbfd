"""The options of a run, checked as far as is possible without importing PyTorch."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, WrapValidator

from cl_orl.tasks.sequence_file import MOST_TASKS
from cl_orl.validation import Strict, checked


def split_list(value: Any) -> Any:
    """A list as it is typed in a shell: `1,2`, `[1, 2]` or `1 2`."""
    if isinstance(value, str):
        return value.strip().strip("[]()").replace(",", " ").split()
    return value


TaskNumbers = Annotated[
    list[Annotated[int, Field(ge=0)]],
    Field(min_length=1, max_length=MOST_TASKS),
    BeforeValidator(split_list),
]


def task_numbers(tasks: Any) -> list[int] | None:
    adapter: TypeAdapter[list[int] | None] = TypeAdapter(TaskNumbers | None)
    return checked(adapter.validate_python, tasks, lambda key: "--tasks")


class Options(Strict):
    """How a sequence is learned. None leaves the choice to the preset or the machine."""

    algo: Any
    replay: Any
    select: Any
    memory: int | None = Field(ge=1)
    steps: int | None = Field(ge=1, le=10**9)
    preset: Literal["quick", "paper"]
    seed: int = Field(ge=0, lt=2**63)
    device: str
    threads: int | None = Field(ge=1, le=1024)
    out: Path | None
    set: Mapping[str, Any]

    @classmethod
    def check(cls, **values: Any) -> "Options":
        return checked(cls.model_validate, values, lambda key: f"--{key.partition('[')[0]}")


def _number_or_range(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"it must be a positive number or `range`, not {value!r}") from None


class Extras(Strict):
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
    logs: Annotated[
        list[Literal["csv", "tensorboard", "wandb", "none"]], BeforeValidator(split_list)
    ] = ["csv"]


DEFAULT_MEMORY = 1000
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {},
    "paper": {"eval_episodes": 100, "curve_episodes": 20, "eval_points": 30},
}
"""What a preset sets for every learner. Each learner adds its budget and its sizes."""

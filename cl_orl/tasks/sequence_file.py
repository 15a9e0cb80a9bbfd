"""The JSON format of a sequence, in which the built-in ones are written too."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from cl_orl.errors import UsageError
from cl_orl.files import SEQUENCE_FOLDER
from cl_orl.validation import Strict, checked

MOST_TRANSITIONS = 10**8
MOST_TASKS = 500
_MOST_BYTES = 16 * 2**20

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^\P{Cc}*$")]
Quality = Literal["random", "medium", "expert", "medium_expert", "medium_replay", "mixed"]
Role = Literal[
    "observations",
    "actions",
    "rewards",
    "next_observations",
    "terminals",
    "timeouts",
    "episode",
    "step",
]
"""What a table's column can hold."""


class Part(Strict):
    """One of the `of` parts that a dataset splits into."""

    by: Literal["return", "time", "kmeans", "column"]
    column: str | None = None
    index: int = Field(ge=0)
    of: int = Field(ge=1, le=MOST_TASKS)

    @model_validator(mode="after")
    def _exists(self) -> "Part":
        if self.index >= self.of:
            raise ValueError(f"index counts from 0, so it must be below {self.of}")
        if (self.by == "column") != (self.column is not None):
            raise ValueError('`"by": "column"` and the name of a `column` go together')
        return self


class TaskEntry(Strict):
    """One task. docs/datasets.md describes the keys."""

    name: Name | None = None
    description: str | None = Field(None, max_length=2000)
    task: str | None = None
    params: dict[str, Any] = {}
    params_file: str | None = None
    env: str | None = None
    env_kwargs: dict[str, Any] = {}
    horizon: int | None = Field(None, ge=1, le=10**6)
    data: Any = None
    columns: dict[Role, Annotated[list[str], Field(min_length=1)]] = {}
    generate: Quality | None = None
    transitions: int | None = Field(None, ge=1, le=MOST_TRANSITIONS)
    goal: tuple[float, float] | None = None
    relabel: str | None = None
    part: Part | None = None
    references: tuple[float, float] | None = None
    score: Literal["success", "return"] | None = None

    @field_validator("task", "relabel", "generate", "score", mode="before")
    @classmethod
    def _in_lower_case(cls, name: Any) -> Any:
        return name.lower() if isinstance(name, str) else name

    @field_validator("columns", mode="before")
    @classmethod
    def _as_lists(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {role: [x] if isinstance(x, str) else x for role, x in columns.items()}

    @field_validator("env_kwargs")
    @classmethod
    def _without_nan(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """An infinite bound is ordinary, but a NaN would spread to every return."""
        for key, value in arguments.items():
            if isinstance(value, float) and math.isnan(value):
                raise ValueError(f"{key} is NaN. Give it a number")
        return arguments

    @property
    def has_data(self) -> bool:
        """If not, the task is only a simulator, to be learned with `--online`."""
        return self.data is not None or self.generate is not None

    @property
    def may_load_code(self) -> bool:
        """Whether its environment's id or arguments could name a module or a file."""
        return ":" in (self.env or "") or has_text(self.env_kwargs)

    @field_validator("data")
    @classmethod
    def _one_dataset(cls, data: Any) -> Any:
        listed_paths = isinstance(data, list) and any(isinstance(item, str) for item in data)
        if isinstance(data, int | float) or listed_paths or (isinstance(data, str) and not data):
            raise ValueError("give one path, or a D4RL or Minari id")
        return data

    @model_validator(mode="after")
    def _consistent(self) -> "TaskEntry":
        if self.task and self.env:
            raise ValueError("give `task` or `env`, not both")
        if not (self.has_data or self.task or self.env):
            raise ValueError('give it `data`, or `"generate": "medium"`')
        needs = {
            "task": ("params", "params_file", "relabel"),
            "env": ("env_kwargs", "horizon"),
            "generate": ("transitions",),
            "data": ("relabel", "columns", *(() if self.generate else ("part",))),
        }
        for needed, keys in needs.items():
            for key in keys:
                if getattr(self, key) and getattr(self, needed) is None:
                    raise ValueError(f"`{key}` goes with `{needed}`, which is missing")
        if self.generate and not self.task and (self.generate != "random" or not self.env):
            raise ValueError("`generate` needs a `task`; for an `env` it can only be random")
        if self.goal and not self.task and self.data is None:
            raise ValueError("`goal` goes with `task` or `data`, which are missing")
        if self.goal and self.params.get("goal", self.goal) not in (self.goal, [*self.goal]):
            raise ValueError("`goal` and the goal in `params` differ. Keep only `goal`")
        if self.score and self.task:
            raise ValueError("`score` is for an `env`. A family's tasks have their own")
        if self.score == "success" and self.references:
            raise ValueError("`references` are returns, and a success rate needs none")
        if self.references and self.references[0] >= self.references[1]:
            raise ValueError("`references` is the random return, then the higher expert return")
        return self


class SequenceFile(Strict):
    """The content of a file that defines a sequence."""

    name: Name
    description: str = ""
    tasks: list[TaskEntry] = Field(min_length=1, max_length=MOST_TASKS)

    @classmethod
    def check(cls, content: Any, source: object) -> "SequenceFile":
        keys = [*cls.model_fields, *TaskEntry.model_fields, *Part.model_fields]
        return checked(
            cls.model_validate, content, lambda key: f"In {source}, {key or 'the content'}", keys
        )


def has_text(value: Any) -> bool:
    """Whether this JSON value is or holds a text."""
    if isinstance(value, dict | list):
        return any(map(has_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)


def built_in_sequences() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SEQUENCE_FOLDER.glob("*.json"))}


def read_json(path: Path, kind: str = "sequence") -> Any:
    """A JSON file that a user wrote."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise UsageError(f"In {path}, {max(keys, key=keys.count)!r} is given twice. Keep one.")
        return dict(pairs)

    try:
        with path.open("rb") as file:
            text = file.read(_MOST_BYTES)
        return json.loads(text, object_pairs_hook=without_repeats)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except json.JSONDecodeError as error:
        slashes = " Write paths with / or with \\\\." if "escape" in error.msg else ""
        raise UsageError(f"{path} is not a JSON {kind} file: {error}.{slashes}") from error
    except (UnicodeDecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a JSON {kind} file in UTF-8. Save it as UTF-8 or, if it is a "
            "dataset, name it under `data` in a sequence file."
        ) from error


def read_sequence(path: Path) -> SequenceFile:
    return SequenceFile.check(read_json(path), path)

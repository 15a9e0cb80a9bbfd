"""The JSON format of a sequence, in which the built-in ones are written too."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from cl_orl.errors import UsageError, unknown_name
from cl_orl.files import SEQUENCE_FOLDER
from cl_orl.validation import Strict, checked

MOST_TASKS = 500


class TaskEntry(Strict):
    task: str
    generate: Literal["random", "medium", "expert"]
    episodes: int = Field(250, ge=1, le=100_000)


class SequenceFile(Strict):
    name: str = Field(min_length=1, max_length=200)
    description: str = ""
    tasks: list[TaskEntry] = Field(min_length=1, max_length=MOST_TASKS)


def built_in_sequences() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SEQUENCE_FOLDER.glob("*.json"))}


def find_sequence(dataset: str) -> Path:
    """The file that `--dataset` means."""
    built_in = built_in_sequences()
    if dataset in built_in:
        return built_in[dataset]
    path = Path(dataset).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"There is no sequence file {path}. Check the path of --dataset.")
    raise unknown_name("dataset", dataset, built_in)


def read_sequence(path: Path) -> SequenceFile:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not a JSON sequence file: {error}.") from error
    return checked(
        SequenceFile.model_validate, content, lambda key: f"In {path}, {key or 'the content'}"
    )

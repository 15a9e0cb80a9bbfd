"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Tasks = Annotated[str | None, option("I,J,...", "Which of the family's tasks, in which order.")]
DataDir = Annotated[Path | None, option("DIR", "A folder with MACAW, D4RL or Minari files.")]

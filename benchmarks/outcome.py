"""How a benchmark ends."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

JsonFile = Annotated[Path | None, typer.Option("--json")]


def conclude(figures: Any, json_file: Path | None, missed: Sequence[str]) -> None:
    """Keep the figures if asked to, and exit with status 1 if a target was missed."""
    if json_file:
        json_file.write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")

"""Files of safetensors, with JSON beside the tensors."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from cl_orl.errors import DamagedFileError, UsageError
from cl_orl.files import atomic

FORMAT = 1
Saved = tuple[dict[str, Tensor], dict[str, Any]]
"""A file's tensors, and its JSON."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], content: Mapping[str, Any]) -> None:
    # As a tensor, because safetensors caps its header at 100 MB.
    text = bytearray(json.dumps({"format": FORMAT, **content}).encode())
    stored = {"json": torch.frombuffer(text, dtype=torch.uint8)}
    with atomic(path) as scratch:
        save_file(stored | {name: t.detach().cpu() for name, t in tensors.items()}, scratch)


def read_tensors(path: Path) -> Saved:
    with readable(path):
        # In one read: `safe_open` opens the path twice, and a running process may replace it.
        tensors = load(path.read_bytes())
        content = json.loads(tensors.pop("json").numpy().tobytes())
        version = content["format"]
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}, from a newer cl-orl. Upgrade cl-orl.")
    return tensors, content


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Explain a failure to use this file's content."""
    try:
        yield
    except (SafetensorError, OSError, LookupError, ValueError, TypeError, RuntimeError) as error:
        raise DamagedFileError(
            f"{path} is damaged ({error}). Restore it from a copy, or remove the run's folder "
            "to start again."
        ) from error

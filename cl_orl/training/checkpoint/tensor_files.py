"""Files of safetensors, with JSON and a checksum beside the tensors."""

import json
import os
import re
import zlib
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
from cl_orl.resources import exhausted_memory

FORMAT = 2
"""Format 1 had no checksum, and its checkpoints go through `migration.py`."""
Saved = tuple[dict[str, Tensor], dict[str, Any]]
"""A file's tensors, and its JSON."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], content: Mapping[str, Any]) -> None:
    # As a tensor, because safetensors caps its header at 100 MB.
    text = bytearray(json.dumps({"format": FORMAT, **content}).encode())
    stored = {"json": torch.frombuffer(text, dtype=torch.uint8)}
    stored |= {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    stored["crc32"] = torch.tensor(checksum(stored))
    with atomic(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        _save(stored, scratch)
        if scratch.stat().st_mode != usual_mode:  # safetensors makes it private to its owner.
            scratch.chmod(usual_mode)


def read_tensors(path: Path) -> Saved:
    """A file's tensors and JSON, verified against its checksum."""
    with readable(path):
        # In one read: `safe_open` opens the path twice, and a running process may replace it.
        tensors = load(path.read_bytes())
        expected = tensors.pop("crc32", None)
        if expected is not None and expected.item() != checksum(tensors):
            raise ValueError("its content does not match its checksum")
        content = json.loads(tensors.pop("json").numpy().tobytes())
        version = content["format"]
        if expected is None and version == FORMAT:
            raise ValueError("its checksum is missing")
    if version not in (1, FORMAT):
        raise UsageError(f"{path} has format {version}, from a newer cl-orl. Upgrade cl-orl.")
    return tensors, content


def is_intact(path: Path) -> bool:
    """Whether the file is there, and holds what was written."""
    try:
        read_tensors(path)
    except DamagedFileError:
        return False
    return True


def checksum(tensors: Mapping[str, Tensor]) -> int:
    """The CRC-32 of each CPU tensor's name, type, shape and bytes, in the order of the names."""
    value = 0
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), value)
        if tensor.numel() > 0:
            flat = tensor.contiguous().as_strided([tensor.numel()], [1])
            value = zlib.crc32(flat.view(torch.uint8).numpy().data, value)
    return value


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Explain a failure to use this file. Only a fault of the file itself is called damage."""
    advice = "Restore it from a copy, or remove the run's folder to start again."
    try:
        yield
    except FileNotFoundError as error:
        raise DamagedFileError(f"{path} is missing. {advice}") from error
    except PermissionError as error:
        raise UsageError(
            f"You have no permission to read {path}. Ask its owner for it (chmod a+r)."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (SafetensorError, LookupError, ValueError, TypeError, RuntimeError) as error:
        if exhausted_memory(error):
            raise
        raise DamagedFileError(f"{path} is damaged ({error}). {advice}") from error


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    """`save_file`, with a failure such as a full disk raised as the OSError that it is."""
    try:
        save_file(tensors, path)
    except SafetensorError as error:
        if not (found := re.search(r"(?:os error|Os \{ code:) (\d+)", str(error))):
            raise
        code = int(found[1])
        # Windows has codes of its own, which the fourth argument translates.
        raise OSError(code, os.strerror(code), None, code) from error

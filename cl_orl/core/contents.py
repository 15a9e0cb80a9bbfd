"""Listing the tensors and plain values that an object holds, however deeply."""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLAIN = (bool, int, float, str, type(None))
_ARRAYS = (np.ndarray, np.generic)


def contents(holder: object) -> list[tuple[str, Any]]:
    """Each tensor, plain value and class within, by a path such as `learner.actor.weights`.

    The private attributes of cl-orl's own classes are caches, and are passed over.
    """
    seen: dict[int, object] = {}
    found: list[tuple[str, Any]] = []
    waiting: list[tuple[str, Any]] = [("", holder)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, _PLAIN):
            found.append((path, value))
        elif isinstance(value, _ARRAYS):
            found.append((path, torch.from_numpy(np.array(value))))
        elif id(value) not in seen:
            seen[id(value)] = value
            if not isinstance(value, Tensor):
                found.append((path, type(value)))
                parts = reversed(_parts(value))
                waiting += [(f"{path}.{key}" if path else str(key), x) for key, x in parts]
            elif not value.is_meta:
                found.append((path, value))
    return found


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if isinstance(value, set | frozenset):
        return list(enumerate(sorted(value, key=repr)))
    if isinstance(value, type) or type(value).__module__ in ("builtins", "logging"):
        return []
    is_ours = type(value).__module__.startswith("cl_orl.")
    attributes = getattr(value, "__dict__", {}).items()
    return sorted((k, x) for k, x in attributes if not (is_ours and k.startswith("_")))

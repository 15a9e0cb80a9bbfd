"""Listing the tensors and plain values that an object holds, however deeply."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLAIN = (bool, int, float, str, type(None))


def contents(holder: object) -> Iterator[tuple[str, Any]]:
    """Each tensor, plain value and class within, by a path such as `learner.actor.weights`.

    The private attributes of cl-orl's own classes are caches, and are passed over.
    """
    seen: dict[int, object] = {}

    def within(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, _PLAIN):
            yield path, value
        elif isinstance(value, np.ndarray | np.generic):
            yield path, torch.from_numpy(np.array(value))
        elif id(value) not in seen:
            seen[id(value)] = value
            if not isinstance(value, Tensor):
                yield path, type(value)
                for key, part in _parts(value):
                    yield from within(f"{path}.{key}" if path else str(key), part)
            elif not value.is_meta:
                yield path, value

    return within("", holder)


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

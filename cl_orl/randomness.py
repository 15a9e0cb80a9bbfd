"""Named random streams, all derived from a run's seed."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*path: int | str) -> int:
    """A 63-bit seed for the stream with this name, such as `(seed, "rows", task, step)`."""
    digest = hashlib.blake2b(repr(path).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def named_stream(device: torch.device, *path: int | str) -> torch.Generator:
    """A generator of its own for the stream with this name."""
    stream = torch.Generator("cpu" if device.type == "meta" else device)
    return stream.manual_seed(derive_seed(*path))


class GlobalStates:
    """Where the global generators of PyTorch, NumPy and Python stand now."""

    def __init__(self, device: torch.device) -> None:
        self.generators = list({torch.default_generator, global_generator(device)})
        self._torch = [generator.get_state() for generator in self.generators]
        self._numpy, self._python = np.random.get_state(), random.getstate()

    def restore(self) -> None:
        for generator, state in zip(self.generators, self._torch, strict=True):
            generator.set_state(state)
        np.random.set_state(self._numpy)
        random.setstate(self._python)


@contextmanager
def seeded(device: torch.device, *path: int | str) -> Iterator[None]:
    """Put the global generators of PyTorch, NumPy and Python on a stream, for a while."""
    seed, before = derive_seed(*path), GlobalStates(device)
    for generator in before.generators:
        generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        before.restore()


@contextmanager
def as_global(stream: torch.Generator | None) -> Iterator[None]:
    """Let code that knows only PyTorch's global generator draw from `stream`.

    Meanwhile `stream` holds the global one's state, so that a nested use switches back.
    """
    if stream is None:
        yield
        return
    _exchange(stream, global_generator(stream.device))
    try:
        yield
    finally:
        _exchange(stream, global_generator(stream.device))


def global_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index or 0]


def _exchange(one: torch.Generator, other: torch.Generator) -> None:
    state = one.get_state()
    one.set_state(other.get_state())
    other.set_state(state)

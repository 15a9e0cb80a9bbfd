"""Named random streams, all derived from a run's seed."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from cl_orl.host_randomness import HostStates


def derive_seed(*path: int | str) -> int:
    """A 63-bit seed for the stream with this name, such as `(seed, "rows", task, step)`."""
    digest = hashlib.blake2b(repr(path).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def named_stream(device: torch.device, *path: int | str) -> torch.Generator:
    """A generator of its own for the stream with this name."""
    stream = torch.Generator("cpu" if device.type == "meta" else device)
    return stream.manual_seed(derive_seed(*path))


class GlobalStates(HostStates):
    """Where the global generators of PyTorch, NumPy and Python stand now."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._generators = list({torch.default_generator, global_generator(device)})
        self._torch = [generator.get_state() for generator in self._generators]

    def seed_generators(self, seed: int) -> None:
        super().seed_generators(seed)
        for generator in self._generators:
            generator.manual_seed(seed)

    def restore(self) -> None:
        super().restore()
        for generator, state in zip(self._generators, self._torch, strict=True):
            generator.set_state(state)


def seeded(device: torch.device, *path: int | str) -> AbstractContextManager[None]:
    """Put the global generators of PyTorch, NumPy and Python on a stream, for a while."""
    return GlobalStates(device).left_for(derive_seed(*path))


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

"""Calling a kernel on tensors, as one PyTorch operation that a recording can replay."""

import ctypes
import inspect
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import IntEnum
from functools import cache, lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from cl_orl.kernels.compiler import address_of
from cl_orl.kernels.language import INT, Value, Variable, at_most, repeat_while
from cl_orl.kernels.team import Team, native_function, team_of

Launch = Callable[[], None]

AVAILABLE = (
    sys.platform == "linux"
    and platform.machine() == "x86_64"
    and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
"""Whether this machine can run the kernels. Any other uses PyTorch's."""
ABSENT = torch.empty(0)
"""Stands for an optional tensor that is not given."""

_WORDS = 7  # A tensor's address, three sizes and three strides.
_in_use = ContextVar("kernels_in_use", default=False)
_team = ContextVar[Team | None]("team", default=None)


class Sharing(IntEnum):
    """Which jobs the threads share: those with at least this many numbers in some tensor.

    In a smaller job, moving the numbers between cores costs what sharing saves.
    """

    LARGE = 1 << 17
    MEDIUM = 1 << 15
    NONE = sys.maxsize


@contextmanager
def kernels_on(threads: int) -> Iterator[None]:
    """Let this thread use the kernels, if they are `AVAILABLE`, on so many threads in all."""
    threads_started = team_of(threads) if AVAILABLE and threads > 1 else nullcontext()
    with threads_started as team, _using(AVAILABLE, team):
        set_sharing(Sharing.LARGE)
        yield


def set_sharing(sharing: Sharing) -> None:
    """Say in which kernels this thread's helpers, if it has any, take part from now on."""
    if team := _team.get():
        team.least_size = sharing


def kernels_off() -> AbstractContextManager[None]:
    """Make this thread compute with PyTorch's own operations."""
    return _using(False, None)


@contextmanager
def _using(in_use: bool, team: Team | None) -> Iterator[None]:
    tokens = _in_use.set(in_use), _team.set(team)
    try:
        yield
    finally:
        _in_use.reset(tokens[0])
        _team.reset(tokens[1])


def takes(*tensors: Tensor) -> bool:
    """Whether the kernels are in use, and can work on these tensors."""
    return _in_use.get() and all(
        x.is_cpu and x.dtype == torch.float32 and x.numel() > 0 for x in tensors
    )


class Array(NamedTuple):
    """A tensor as a kernel sees it: [members, rows, columns], with any missing axes in front.

    An axis of size 1 has the stride 0, and so is broadcast.
    """

    start: Value
    members: Value
    rows: Value
    columns: Value
    member_stride: Value
    row_stride: Value
    column_stride: Value

    @property
    def is_given(self) -> Value:
        return self.columns > 0

    def row(self, member: Value, row: Value | int = 0) -> Value:
        return self.start.at(member * self.member_stride + self.row_stride * row)


class Share(NamedTuple):
    """Which of the threads runs this copy of a kernel."""

    number: Value
    threads: Value

    def of(self, size: Value) -> tuple[Value, Value]:
        """The start and the end of its part of so many things."""
        return size * self.number // self.threads, size * (self.number + 1) // self.threads

    def blocks(self, array: Array, most: int = 1 << 30) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over its rows, in blocks of one member: that member, the first row and the count."""
        start, stop = self.of(array.members * array.rows)
        done = Variable(start)
        with repeat_while(lambda: done.value < stop):
            first = done.value % array.rows
            count = at_most(at_most(array.rows - first, stop - done.value), most)
            yield done.value // array.rows, first, count
            done.value += count


class Kernel:
    """A function `write(share, *arrays, *options)` in `language`, which is called on tensors.

    Its parameters after the `share` are the `Array`s that it reads, those that it writes, and
    numbers that are compiled into it, once for each set of them. Unless it is `shared` among
    threads, it does all its work whatever its `share`.
    """

    every: list["Kernel"] = []

    def __init__(self, write: Callable[..., None], *, shared: bool = True) -> None:
        self._write, self._number, self._is_shared = write, len(Kernel.every), shared
        kinds = [each.annotation for each in inspect.signature(write).parameters.values()]
        self._arrays = kinds.count(Array)
        Kernel.every.append(self)

    def __call__(self, reads: Sequence[Tensor], writes: Sequence[Tensor], *options: float) -> None:
        LAUNCH(self._number, reads, writes, options)

    def bind(self, tensors: Sequence[Tensor], options: Sequence[float] = ()) -> Launch:
        """A function that runs the kernel on the memory that these tensors have now."""
        words: list[int] = []
        for tensor in tensors:
            if tensor is ABSENT:
                words += [0] * _WORDS
            else:
                words += (tensor.data_ptr(), *_geometry(tensor.shape, tensor.stride()))
        arguments = (ctypes.c_int64 * (self._arrays * _WORDS))(*words)
        address, alone = _compiled(self, *options)
        if (size := max(map(Tensor.numel, tensors))) < Sharing.MEDIUM or not self._is_shared:
            quickest = partial(alone, arguments, 0, 1)
            vars(quickest).update(keep_alive=tensors)
            return quickest

        def launch(keep_alive: Sequence[Tensor] = tensors) -> None:
            if (team := _team.get()) and size >= team.least_size:
                team.run(address, ctypes.addressof(arguments))
            else:
                alone(arguments, 0, 1)

        return launch

    def entry(self, arguments: Value, number: Value, threads: Value, *options: float) -> None:
        def array(first: int) -> Array:
            places = (arguments.at(2 * word) for word in range(first, first + _WORDS))
            return Array(next(places).read("ptr"), *(place.read(INT) for place in places))

        arrays = [array(index * _WORDS) for index in range(self._arrays)]
        self._write(Share(number, threads), *arrays, *options)


@lru_cache(4096)
def _geometry(sizes: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """The sizes and strides of a tensor's `Array`."""
    missing = 3 - len(sizes)
    own = (stride * (size > 1) for size, stride in zip(sizes, strides, strict=True))
    return (*[1] * missing, *sizes, *[0] * missing, *own)


@cache
def _compiled(kernel: Kernel, *options: float) -> tuple[int, Callable[..., None]]:
    address = address_of(kernel.entry, *options)
    return address, native_function(address)


def bind_launch(
    number: int, reads: Sequence[Tensor], writes: Sequence[Tensor], options: Sequence[float]
) -> Launch:
    """What a call of `LAUNCH` with these arguments does."""
    return Kernel.every[number].bind([*reads, *writes], options)


_library = torch.library.Library("cl_orl", "DEF")
_library.define("launch(int kernel, Tensor[] reads, Tensor(a!)[] writes, float[] options) -> ()")
_library.impl("launch", lambda *arguments: bind_launch(*arguments)(), "CPU")
LAUNCH = torch.ops.cl_orl.launch.default

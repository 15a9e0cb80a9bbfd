"""The few words in which kernels are written. Each adds instructions to a function in LLVM's IR.

A kernel's Python runs once, while it is compiled. So `for i in loop(n)` and `with when(c)` are a
loop and a branch of the machine code, whereas Python's own `for` and `if` unroll and specialise
it. Arithmetic on a `Value` is done by the machine code.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from itertools import count
from typing import Any

import torch

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
"""How many float32 numbers a vector holds."""
VECTOR, INT = f"<{LANES} x float>", "i64"
_INDICES, _FLAGS = f"<{LANES} x i32>", f"<{LANES} x i1>"


class Function:
    """The text of the one function that is being written."""

    current: "Function"

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.variables: list[str] = []
        self.body: list[str] = []
        self.names = (f"v{number}" for number in count())
        Function.current = self


def emit(instruction: str) -> None:
    Function.current.body.append(instruction)


def compute(kind: str, instruction: str) -> "Value":
    """The result, of this type, of one instruction."""
    name = f"%{next(Function.current.names)}"
    emit(f"{name} = {instruction}")
    return Value(kind, name)


def call(kind: str, name: str, *arguments: "Value") -> "Value":
    """Call one of LLVM's intrinsics, or a function of the C library."""
    kinds = ", ".join(argument.kind for argument in arguments)
    Function.current.declarations.add(f"declare {kind} @{name}({kinds})")
    instruction = f"call {kind} @{name}({', '.join(map(str, arguments))})"
    if kind != "void":
        return compute(kind, instruction)
    emit(instruction)
    return Value(kind, "")


@dataclass(frozen=True, eq=False)
class Value:
    """An integer, a float, a vector or a pointer to floats, which is known only at run time."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def like(self, other: "Value | float") -> "Value":
        """`other` in this value's type. A single float fills a vector."""
        if not isinstance(other, Value):
            return constant(other, self.kind)
        return other.spread() if (self.kind, other.kind) == (VECTOR, "float") else other

    def _binary(self, on_integers: str, on_floats: str, other: "Value | float") -> "Value":
        operation = on_floats if "float" in self.kind else on_integers
        kind = self.kind if "cmp" not in operation else _FLAGS if "<" in self.kind else "i1"
        return compute(kind, f"{operation} {self}, {self.like(other).name}")

    __add__ = __radd__ = partialmethod(_binary, "add", "fadd")
    __sub__ = partialmethod(_binary, "sub", "fsub")
    __mul__ = __rmul__ = partialmethod(_binary, "mul", "fmul")
    __truediv__ = partialmethod(_binary, "", "fdiv")
    __floordiv__ = partialmethod(_binary, "udiv", "")
    __mod__ = partialmethod(_binary, "urem", "")
    __and__ = partialmethod(_binary, "and", "")
    __lt__ = partialmethod(_binary, "icmp slt", "fcmp olt")
    __le__ = partialmethod(_binary, "icmp sle", "fcmp ole")
    __gt__ = partialmethod(_binary, "icmp sgt", "fcmp ogt")
    equals = partialmethod(_binary, "icmp eq", "fcmp oeq")

    def converted(self, how: str, kind: str) -> "Value":
        return compute(kind, f"{how} {self} to {kind}")

    def spread(self) -> "Value":
        """A vector with this number in every lane."""
        kind = f"<{LANES} x {self.kind}>"
        first = compute(kind, f"insertelement {kind} poison, {self}, i32 0")
        return shuffle(first, first, [0] * LANES)

    def at(self, offset: "Value | int") -> "Value":
        """The pointer so many floats further on."""
        return compute("ptr", f"getelementptr float, {self}, {integer(offset)}")

    def read(self, kind: str = "float") -> "Value":
        return compute(kind, f"load {kind}, {self}, align 4")

    def prefetch(self) -> None:
        """Start to bring this place into the cache. It need not be a valid address."""
        call("void", "llvm.prefetch.p0", self, *(constant(x, "i32") for x in (0, 3, 1)))

    def load(self, lanes: "Value | None" = None) -> "Value":
        """The vector here. Only its first `lanes` are read, and the others are zero."""
        if lanes is None:
            return self.read(VECTOR)
        name, zeros = f"llvm.masked.load.v{LANES}f32.p0", constant(0.0)
        return call(VECTOR, name, self, Value("i32", "4"), first_lanes(lanes), zeros)

    def store(self, value: "Value", lanes: "Value | None" = None) -> None:
        """Write a value here: of a vector, only the first `lanes`."""
        if lanes is None:
            emit(f"store {value}, {self}, align 4")
            return
        name = f"llvm.masked.store.v{LANES}f32.p0"
        if LANES == 16:
            call("void", name, value, self, Value("i32", "4"), first_lanes(lanes))
            return
        with when(lanes < LANES):  # In AVX2 a masked store is slow, even of all its lanes.
            call("void", name, value, self, Value("i32", "4"), first_lanes(lanes))
        with when(lanes > LANES - 1):
            self.store(value)


def constant(number: float, kind: str = VECTOR) -> Value:
    if "float" in kind:  # LLVM takes a float32 as the bits of the equal float64.
        text = "0x" + struct.pack(">d", *struct.unpack("f", struct.pack("f", number))).hex()
    else:
        text = str(number)
    return Value(kind, f"splat ({kind.split()[-1][:-1]} {text})" if "<" in kind else text)


def integer(number: Value | int) -> Value:
    return number if isinstance(number, Value) else constant(number, INT)


def _indices(numbers: Sequence[int]) -> Value:
    return Value(f"<{len(numbers)} x i32>", f"<{', '.join(f'i32 {n}' for n in numbers)}>")


def first_lanes(lanes: Value) -> Value:
    """True in the first so many lanes. The number may be negative, or more than there are."""
    return _indices(range(LANES)) < lanes.converted("trunc", "i32").spread()


def shuffle(first: Value, second: Value, order: Sequence[int]) -> Value:
    """These lanes of two vectors that lie end to end."""
    return compute(first.kind, f"shufflevector {first}, {second}, {_indices(order)}")


def where(condition: Value, chosen: Value, otherwise: Value | float) -> Value:
    return compute(chosen.kind, f"select {condition}, {chosen}, {chosen.like(otherwise)}")


def at_most(value: Value, limit: Value | float) -> Value:
    """The smaller of the two. A NaN stays one."""
    return where(value > limit, value.like(limit), value)


def at_least(value: Value, limit: Value | float) -> Value:
    """The larger of the two. A NaN stays one."""
    return where(value < limit, value.like(limit), value)


def intrinsic(name: str, first: Value, *others: Value | float) -> Value:
    """One of LLVM's functions of floats or vectors, such as `sqrt` or `fma`."""
    suffix = f"v{LANES}f32" if first.kind == VECTOR else "f32"
    return call(first.kind, f"llvm.{name}.{suffix}", first, *map(first.like, others))


def total(vector: Value) -> Value:
    """The sum of the lanes, in every lane."""
    for bit in range(LANES.bit_length() - 1):
        vector += shuffle(vector, vector, [lane ^ (1 << bit) for lane in range(LANES)])
    return vector


def _allocate(kind: str) -> Value:
    name = f"%{next(Function.current.names)}"
    Function.current.variables.append(f"{name} = alloca {kind}, align 64")
    return Value("ptr", name)


def scratch(floats: int) -> Value:
    """Memory on the thread's stack."""
    return _allocate(f"[{floats} x float]")


class Variable:
    """A `value` that loops and branches can change."""

    def __init__(self, initial: Value) -> None:
        self._kind, self._place = initial.kind, _allocate(initial.kind)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._place.read(self._kind)

    @value.setter
    def value(self, new: Value) -> None:
        self._place.store(new)


@contextmanager
def when(condition: Value, *, then_go_to: str | None = None) -> Iterator[None]:
    inside, after = next(Function.current.names), next(Function.current.names)
    emit(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
    yield
    emit(f"br label %{then_go_to or after}\n{after}:")


@contextmanager
def repeat_while(condition: Any) -> Iterator[None]:
    """Loop for as long as the function `condition` gives a true `Value`."""
    top = next(Function.current.names)
    emit(f"br label %{top}\n{top}:")
    with when(condition(), then_go_to=top):
        yield


def loop(stop: Value | int, step: Value | int = 1, start: Value | int = 0) -> Iterator[Value]:
    counter = Variable(integer(start))
    with repeat_while(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def vectors(size: Value, start: Value | int = 0) -> Iterator[tuple[Value, Value | None]]:
    """Loop over `size` floats. Give each vector's offset, and its lanes unless it is whole."""
    whole = size - (size - start) % LANES
    for offset in loop(whole, LANES, start):
        yield offset, None
    with when(whole < size):
        yield whole, size - whole

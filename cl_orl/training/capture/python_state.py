"""The Python values that a step's code can reach, which a recording of it would freeze."""

import dis
import inspect
import io
import operator
import random
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_orl.code.ownership import is_users, package_of
from cl_orl.nets.parameters import Parameters

_PLAIN = (str, bytes, int, float, complex, type(None), np.generic)
_COLLECTIONS = (list, tuple, set, deque, bytearray)
# Their objects change all the time, and no step takes a number from them.
_MACHINERY = ("cl_orl.training", "cl_orl.evaluation", "cl_orl.envs", "logging", "threading")
_BARE = (dict, OrderedDict)
# Comparing more before each replay would take longer than the replay saves.
_MOST_ITEMS, _MOST_BYTES = 10_000, 2**20

Read = Callable[[], Mapping[Any, Any]]
"""Gives an object's parts as they are now, by name."""


class PythonState:
    """A snapshot of some objects' attributes and items, however deeply nested.

    In a user's code it also follows class attributes, closures, default arguments and the globals
    that the code names. A tensor's values are left out, since a replay reads them anew.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.has_users_code = False
        self.blind_spot = ""
        """Why one of the values cannot be watched. It is empty if all can."""
        self._parts: list[tuple[str, Read, dict[Any, Any]]] = []
        self._tensors: list[tuple[str, Tensor, int]] = []
        """With their addresses, which assigning to `data` changes."""
        waiting = deque((type(root).__name__, root) for root in roots)
        self._packages = {package_of(c.__module__) for _, x in waiting for c in type(x).__mro__}
        seen: dict[int, object] = {}
        while waiting:
            name, value = waiting.popleft()
            if isinstance(value, _PLAIN) or id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, Tensor):
                if value.layout == torch.strided:
                    self._tensors.append((name, value, value.data_ptr()))
                continue
            if type(value) in _BARE and not value:  # A PyTorch module has a dozen of these.
                self._parts.append((name + "[{!r}]", partial(dict, value), {}))
                continue
            if reason := _why_unwatchable(value):
                self.blind_spot = f"`{name}` {reason}"
                return
            for label, read in self._readers(name, value):
                parts = dict(read())
                if not _is_frozen(value):
                    self._parts.append((label, read, parts))
                waiting += [(_named(label, key), part) for key, part in parts.items()]
            if is_users(type(value).__module__, self._packages):
                waiting.append((name, type(value)))

    def change(self) -> str:
        """The name of a value that is no longer as it was. It is empty if there is none."""
        for label, read, before in self._parts:
            now = read()
            if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
                continue
            for key in (*before, *now):
                if key not in before or key not in now or not _same(before[key], now[key]):
                    return _named(label, key)
        return next((name for name, x, address in self._tensors if x.data_ptr() != address), "")

    def _readers(self, name: str, value: Any) -> Iterator[tuple[str, Read]]:
        """The ways to read this object's parts, each with a pattern for their names."""
        if isinstance(value, FunctionType | type):
            if is_users(value.__module__, self._packages):
                self.has_users_code = True
                yield from self._code_readers(value)
        elif isinstance(value, Parameters):  # Any pass may fill its private caches.
            yield name + ".{}", lambda: {k: x for k, x in vars(value).items() if k[0] != "_"}
        elif isinstance(value, np.ndarray):
            yield name, lambda: {0: value.tobytes()}
        elif isinstance(value, np.random.Generator):
            yield name, lambda: {0: repr(value.bit_generator.state)}
        elif isinstance(value, np.random.RandomState | random.Random):
            yield name, lambda: {0: _position(value)}
        elif isinstance(value, MethodType | partial | staticmethod | classmethod | property):
            wrapped = ("__self__", "__func__", "func", "args", "keywords", "fget")
            yield name, partial(_attributes, value, wrapped)
        elif not (isinstance(value, ModuleType) or type(value).__module__.startswith(_MACHINERY)):
            if isinstance(value, dict):
                yield name + "[{!r}]", lambda: value
            elif isinstance(value, _COLLECTIONS):
                yield name + "[{}]", lambda: dict(enumerate(value))
            if hasattr(value, "__dict__"):
                yield name + ".{}", partial(vars, value)
            kind: type = type(value)
            if slots := _slots(kind):
                yield name + ".{}", partial(_attributes, value, slots)

    def _code_readers(self, code: FunctionType | type) -> Iterator[tuple[str, Read]]:
        yield code.__name__ + ".{}", partial(_own_attributes, code)
        if isinstance(code, type):
            yield code.__name__, partial(_attributes, code, ["__bases__"])
            return
        yield code.__name__, partial(_attributes, code, ["__defaults__", "__kwdefaults__"])
        for variable, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
            yield variable, partial(_cell_contents, cell)
        named, attributes = (_names_in(code.__code__, kind) for kind in ("GLOBAL", "ATTR|METHOD"))
        yield "{}", (read := partial(_entries, code.__globals__, named))
        values, modules = list(read().values()), set()
        for value in values:  # The list grows, for the likes of `package.module.weight`.
            is_new = isinstance(value, ModuleType) and value not in modules
            if is_new and is_users(value.__name__, self._packages):
                modules.add(value)
                yield value.__name__ + ".{}", (read := partial(_entries, vars(value), attributes))
                values += read().values()


def global_draws() -> list[str]:
    """Where the global generators of NumPy and Python stand."""
    return [_position(np.random), _position(random)]


@lru_cache(maxsize=1024)
def _slots(cls: type) -> list[str]:
    return [name for name, x in vars(cls).items() if inspect.ismemberdescriptor(x)]


def _is_frozen(value: object) -> bool:
    """Whether it always holds the same objects, though those may change."""
    declared = getattr(vars(type(value)).get("__dataclass_params__"), "frozen", False)
    return declared or isinstance(value, tuple | MethodType)


def _why_unwatchable(value: object) -> str:
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return "is an iterator, which a recording would not advance"
    is_long = isinstance(value, (dict, *_COLLECTIONS)) and len(value) > _MOST_ITEMS
    if is_long or (isinstance(value, np.ndarray) and value.nbytes > _MOST_BYTES):
        return "is too large to watch for changes, unless it is made a tensor"
    return ""


def _position(generator: Any) -> str:
    if hasattr(generator, "getstate"):
        return str(hash(generator.getstate()))
    _, key, *rest = generator.get_state()
    return str(hash((key.tobytes(), *rest)))


def _named(pattern: str, key: Any) -> str:
    for field, text in (("{!r}", repr), ("{}", str)):
        if pattern.endswith((field, field + "]")):
            return text(key).join(pattern.rsplit(field, 1))
    return pattern


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, _PLAIN) and type(one) is type(other) and one == other)


def _attributes(value: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(value, name, None) for name in names}


def _own_attributes(code: FunctionType | type) -> dict[str, Any]:
    """Python adds entries such as `__slotnames__` by itself, so of those only methods count."""
    return {k: x for k, x in vars(code).items() if not k.startswith("__") or callable(x)}


def _entries(space: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: space[name] for name in names if name in space}


def _cell_contents(cell: Any) -> dict[int, Any]:
    try:
        return {0: cell.cell_contents}
    except ValueError:  # The variable has no value yet.
        return {}


def _names_in(code: CodeType, kind: str) -> list[str]:
    """The names in the instructions that match `kind`, with those of the functions within."""
    own = (each.argval for each in dis.get_instructions(code) if re.search(kind, each.opname))
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*own, *(name for each in inner for name in _names_in(each, kind))]

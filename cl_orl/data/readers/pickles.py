"""Pickles of NumPy arrays in lists and dictionaries, opened without running anything.

Not even NumPy's own unpickling functions are called, since a forged dtype can make them
read arbitrary memory. Each is replaced by one here that only handles plain numbers. Every
other class or function is replaced by one that does nothing.
"""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from cl_orl.data.readers.replay_buffers import SB3_ATTRIBUTES
from cl_orl.data.rows import DataError, check_size


class _Dtype:
    def __init__(self, code: str, *flags: Any) -> None:
        self.code = code
        self.order: Any = "="

    def __setstate__(self, state: Any) -> None:
        self.order = state[1]

    def read(self, raw: Any, shape: Any, order: str = "C") -> Any:
        if self.code[0] not in "biuf":  # Objects come as a list; text and records are not needed.
            return _nested(raw, shape) if isinstance(raw, list) else None
        raw = raw.encode("latin-1") if isinstance(raw, str) else raw  # from Python 2
        array = np.frombuffer(raw, np.dtype(self.code).newbyteorder(self.order))
        return array.reshape(shape, order="F" if order == "F" else "C")


def _nested(items: list[Any], shape: tuple[int, ...]) -> Any:
    """The flat items of an array of objects, as lists within lists."""
    if len(shape) < 2 or not items:
        return items if shape else items[0]
    size = len(items) // shape[0]
    return [_nested(items[i : i + size], shape[1:]) for i in range(0, len(items), size)]


class _Array:
    value: Any = None

    def __init__(self, *placeholders: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, raw = state[-4:]
        self.value = _Dtype.read(dtype, raw, shape, "F" if fortran else "C")


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, raw: _Dtype.read(dtype, raw, ()),
    ("numpy.core.numeric", "_frombuffer"): lambda raw, dtype, *rest: _Dtype.read(dtype, raw, *rest),
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin-1"),  # bytes in protocol 2
    ("collections", "OrderedDict"): OrderedDict,
    # Decision Transformer's script collects each episode in a defaultdict(list).
    ("collections", "defaultdict"): lambda *factory: {},
    ("collections", "deque"): lambda items=(), *most: list(items),
    ("builtins", "list"): list,
    ("__builtin__", "list"): list,
}


class _Inert:
    """Stands for any other class or function. It only notes what it is given."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any = None
    was_called = False

    def __new__(cls, *arguments: Any) -> "_Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __init__(self, *arguments: Any) -> None:
        self.was_called = True

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    first_unknown = ""

    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core", "numpy.core"), name)
        # A new class or function each time, since a pickle may set attributes on what it is given.
        if key not in _STAND_INS:
            self.first_unknown = self.first_unknown or f"{module}.{name}"
            return type("Inert", (_Inert,), {"name": f"{module}.{name}"})
        stand_in = _STAND_INS[key]
        return lambda *arguments: stand_in(*arguments)


def _needs(name: str) -> DataError:
    return DataError(
        f"it is a pickle that needs {name}, and only NumPy arrays, lists, dictionaries and replay "
        "buffers are opened. Save the arrays alone, as NPZ for example"
    )


def load(path: Path) -> Any:
    """The pickle's content. `np.save` of a dictionary is a pickle after a header, and works too."""
    check_size(path.stat().st_size)
    with path.open("rb") as file:
        return load_from(file)


def load_from(file: IO[bytes]) -> Any:
    """As `load`, for an open file."""
    is_npy = file.read(6) == b"\x93NUMPY"
    file.seek(0)
    if is_npy:
        file.seek(10)
        file.readline()
    unpickler = _Unpickler(file, encoding="latin-1")
    try:
        return _resolved(unpickler.load(), {})
    except (DataError, MemoryError):
        raise
    except Exception as error:  # The pickle module documents no narrower kind.
        if unpickler.first_unknown and not isinstance(error, EOFError | pickle.UnpicklingError):
            raise _needs(unpickler.first_unknown) from None
        raise DataError(f"it is damaged or cut off ({type(error).__name__}: {error})") from None


def _resolved(item: Any, done: dict[int, Any]) -> Any:
    if isinstance(item, type) and issubclass(item, _Inert):
        raise _needs(item.name)
    if not isinstance(item, _Array | _Inert | dict | list | tuple):
        return item
    if id(item) not in done:
        if isinstance(item, _Array):
            done[id(item)] = _resolved(item.value, done)
        elif isinstance(item, _Inert):
            done[id(item)] = _known_object(item, done)
        elif isinstance(item, dict):
            done[id(item)] = {key: _resolved(value, done) for key, value in item.items()}
        else:
            done[id(item)] = [_resolved(value, done) for value in item]
    return done[id(item)]


def _known_object(item: _Inert, done: dict[int, Any]) -> Any:
    """A named tuple as a list, or those attributes of a replay buffer that hold its data."""
    if item.state is None and item.arguments and not item.was_called:
        return _resolved(item.arguments, done)
    if not (isinstance(item.state, dict) and item.state.keys() >= {*SB3_ATTRIBUTES}):
        raise _needs(item.name)
    keys = (*SB3_ATTRIBUTES, "next_observations", "timeouts", "handle_timeout_termination")
    buffer = SimpleNamespace(**{key: _resolved(item.state.get(key), done) for key in keys})
    space = getattr(item.state.get("action_space"), "state", None) or {}
    bounds = {side: _resolved(space.get(side), done) for side in ("low", "high")}
    buffer.action_space = SimpleNamespace(**bounds)
    return buffer

"""A hash of all that the user's classes do.

It covers their source files with whatever those import of the user's, and the values that their
functions reach while they run: closures, globals, defaults and class attributes. A notebook has
no file, and a script's file also says which runs to make, so their functions count as bytecode.
"""

import dataclasses
import dis
import hashlib
import inspect
import logging
import sys
import threading
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib import metadata
from importlib.machinery import SourceFileLoader
from io import IOBase
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from cl_orl.code.bytecode import instructions, nested, place_in_file
from cl_orl.code.files_in_use import imported_files, with_imports
from cl_orl.code.ownership import PLATFORM, is_made_by_a_call, is_users, package_of
from cl_orl.code.syntax import SEARCH_SPACE, syntax_of

log = logging.getLogger(__name__)

_THIS_PROCESS = uuid.uuid4().hex
_WITHOUT_CONTENT = (IOBase, MemberDescriptorType, type(threading.Lock()), type(threading.RLock()))
_MADE_FOR_DATACLASSES = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}
_before_a_run: dict[str, str] = {}
"""For each hash that a run has left behind, the hash with which that run began."""


class Fingerprint:
    """The hash of some classes or functions of the user's, and what it was taken from.

    `own_packages` count as the user's code even if they are installed. Of any other library
    that the code reaches, only the version counts.
    """

    def __init__(self, roots: Sequence[Any], own_packages: Collection[str] = ()) -> None:
        self._roots, self._own_packages = roots, own_packages
        self._numbers: dict[int, int] = {}
        self._alive: list[Any] = []  # so that no id is used twice
        self._files: set[Path] = set()
        self._libraries: set[str] = set()
        self.built_in_modules: set[str] = set()
        """The modules of cl-orl that the code reaches."""
        self.has_users_code = False
        self._search_spaces: list[Any] = []
        self._reads_search_space = False
        values = self._describe(list(roots))
        if self._reads_search_space:  # Only then can one change a number.
            values.append(self._describe(self._search_spaces))
        self.files = with_imports(self._files, own_packages)
        self.files_sha256 = _hash(sorted(map(_file_hash, self.files)))
        self._now = _hash([values, self.files_sha256, sorted(map(_versions, self._libraries))])
        self.sha256 = _before_a_run.get(self._now, self._now)

    def ignore_changes_by_a_run(self) -> None:
        """Call this after a run. A hook that appends to a global list has not been edited."""
        with suppress(ValueError):  # A file was edited meanwhile, which the next run will say.
            after = Fingerprint(self._roots, self._own_packages)
            if after.files_sha256 == self.files_sha256:
                _before_a_run[after._now] = self.sha256

    def _describe(self, value: Any) -> Any:
        """The value as nested lists of text."""
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if type(value) is tuple:  # Python shares equal ones, or not, as it likes.
            return ["tuple", *map(self._describe, value)]
        if type(value) in (set, frozenset):
            return ["set", *map(self._describe, sorted(value, key=repr))]
        if id(value) in self._numbers:
            return f"again {self._numbers[id(value)]}"
        self._numbers[id(value)] = len(self._alive)
        self._alive.append(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return [value.__name__, self._is_users(value.__name__)]
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self._describe, value))
        if isinstance(value, Mapping):
            return self._describe(tuple(value.items()))
        if isinstance(value, property):
            return self._describe((value.fget, value.fset))
        if isinstance(value, cached_property):
            return self._describe(value.func)
        if isinstance(value, MethodType):
            return self._describe((value.__func__, value.__self__))
        if isinstance(value, _WITHOUT_CONTENT):
            return type(value).__name__
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):
            is_dense = not (value.is_meta or value.is_sparse)
            numbers = value.detach().cpu().double().numpy().tobytes() if is_dense else str(value)
            return self._describe((str(value.dtype), tuple(value.shape), numbers))
        if wrapped := inspect.getattr_static(value, "__wrapped__", None) and value.__wrapped__:
            return [type(value).__name__, self._describe(wrapped)]
        try:
            parts = value.__reduce_ex__(4)  # What `pickle` would store of it.
        except Exception:
            log.warning(
                "Your code uses a %s, whose content cannot be compared. So only this process can "
                "reuse or continue the run.",
                type(value).__name__,
            )
            return [_THIS_PROCESS, id(value)]
        if isinstance(parts, str):
            return parts
        return self._describe((*parts[:3], *(list(items or ()) for items in parts[3:5])))

    def _class(self, cls: type) -> Any:
        members = {
            name: member
            for name, member in vars(cls).items()
            if name != "_abc_impl" and (not name.startswith("__") or _is_written(cls, name, member))
        }
        if self._is_users("__main__" if is_made_by_a_call(cls) else cls.__module__):
            self._search_spaces.append(members.pop(SEARCH_SPACE, None))
            fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
            members |= {f"{field.name} factory": field.default_factory for field in fields}
        elif package_of(cls.__module__) == "cl_orl":
            # Where a built-in class lives is no matter, but a method put in its place is.
            patched = [
                (name, member)
                for base in cls.__mro__
                for name, member in vars(base).items()
                if isinstance(member, FunctionType) and _module_of(member) != base.__module__
                if not name.startswith("__") and is_users(_module_of(member))
            ]
            return [cls.__name__, self._describe(tuple(patched))]
        else:
            return f"{package_of(cls.__module__)}.{cls.__name__}"
        return [cls.__name__, self._describe((cls.__bases__, tuple(sorted(members.items()))))]

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, _module_of(function)
        codes = list(nested(code))
        reached = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                reached[name] = cell.cell_contents
        if not self._is_users(module):  # It may be a decorator around the user's function.
            return [package_of(module), code.co_name, self._describe(tuple(reached.items()))]
        for name in _arguments(codes, "LOAD_GLOBAL", "LOAD_NAME") & function.__globals__.keys():
            reached[name] = function.__globals__[name]
        for name in _arguments(codes, "IMPORT_NAME"):
            if name and self._is_users(name):
                self._files.update(imported_files(name, Path(code.co_filename), self._own_packages))
                _check_current(sys.modules.get(name))
        attributes = sorted({name for each in codes for name in each.co_names})
        self._reads_search_space |= any(SEARCH_SPACE in x.co_names + x.co_consts for x in codes)
        values = [*sorted(reached.items()), *self._members(reached.values(), attributes)]
        file = _plain_source(function)
        self._files.update([file] if file else [])
        does = instructions(code) if file is None else place_in_file(function, file)
        defaults = (function.__defaults__, function.__kwdefaults__)
        return [code.co_name, does, self._describe((*values, *defaults))]

    def _members(self, values: Iterable[Any], names: list[str]) -> list[tuple[str, Any]]:
        """What `helper.weight` or `package.helper.weight` may stand for in a function."""
        members, seen = dict[str, Any](), set()
        waiting = [value for value in values if isinstance(value, ModuleType)]
        while waiting:
            module = waiting.pop()
            is_ours = package_of(module.__name__) == "cl_orl"
            if module not in seen and (is_ours or is_users(module.__name__, self._own_packages)):
                seen.add(module)
                found = {name: getattr(module, name) for name in names if hasattr(module, name)}
                members |= {f"{module.__name__}.{name}": value for name, value in found.items()}
                waiting += [value for value in found.values() if isinstance(value, ModuleType)]
        return sorted(members.items())

    def _is_users(self, module: str) -> bool:
        """Whether this module is the user's. Either way it is noted as reached."""
        if package_of(module) == "cl_orl":
            self.built_in_modules.add(module)
        if not is_users(module, self._own_packages):
            self._libraries |= {package_of(module)} - PLATFORM
            return False
        self.has_users_code = True
        file = getattr(sys.modules.get(module), "__file__", None)
        if module != "__main__" and file and Path(file).is_file():
            self._files.add(Path(file))
        return True


def _module_of(function: FunctionType) -> str:
    """Where it was written. A decorator copies `__module__` from the function that it wraps."""
    return str(function.__globals__.get("__name__"))


def _plain_source(function: FunctionType) -> Path | None:
    """The file of a module from which Python compiled this function as it stands, if any."""
    names, file = function.__globals__, function.__code__.co_filename
    loader = names.get("__loader__")
    is_plain = loader is None or type(loader) is SourceFileLoader
    in_a_module = _module_of(function) != "__main__" and names.get("__file__") == file
    return Path(file) if is_plain and in_a_module and Path(file).is_file() else None


def _check_current(module: ModuleType | None) -> None:
    """Refuse a module whose functions are no longer those of its file."""
    for function in filter(inspect.isfunction, vars(module).values() if module else ()):
        if file := _plain_source(function):
            place_in_file(function, file)


def _is_written(cls: type, name: str, member: Any) -> bool:
    """Whether a special name is a method that somebody wrote, and not one that Python added."""
    function = getattr(member, "__func__", member)
    if not isinstance(function, FunctionType) or package_of(_module_of(function)) == "typing":
        return False
    is_made = inspect.unwrap(function).__code__.co_filename == "<string>"
    generated = dataclasses.is_dataclass(cls) and name in _MADE_FOR_DATACLASSES and is_made
    return not (generated or _module_of(function) == "dataclasses")


def _arguments(codes: list[CodeType], *operations: str) -> set[str]:
    every = (each for code in codes for each in dis.get_instructions(code))
    return {each.argval for each in every if each.opname in operations}


def _file_hash(file: Path) -> str:
    content = file.read_bytes()
    with suppress(SyntaxError, ValueError):
        return syntax_of(content).sha256
    return hashlib.sha256(content).hexdigest()  # It is a compiled extension.


def _versions(package: str) -> list[str]:
    return [f"{name} {metadata.version(name)}" for name in _distributions().get(package, [])]


_distributions = cache(metadata.packages_distributions)


def _hash(content: Any) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()

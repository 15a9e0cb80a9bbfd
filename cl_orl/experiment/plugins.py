"""Finding the class that a name, a `file.py:Class` or a class object stands for."""

import hashlib
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from cl_orl.errors import UsageError, unknown_name
from cl_orl.experiment.registry import LEARNERS, SELECTORS, STOCK_PREFIX, STRATEGIES, Registry


@dataclass(frozen=True)
class Plugin:
    name: str
    """As results show it. A file is named without its folder."""
    cls: Any
    related: tuple[type, ...] = ()
    """Further classes whose code is part of it."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that its name decides."""

    @property
    def own_classes(self) -> list[type]:
        """Its classes and their bases, as far as they are the user's."""
        packages = {"cl_orl", "d3rlpy", "torch", *sys.stdlib_module_names}
        classes = dict.fromkeys(base for cls in (self.cls, *self.related) for base in cls.__mro__)
        return [cls for cls in classes if cls.__module__.split(".")[0] not in packages]

    @property
    def files(self) -> list[Path]:
        return [file for file in dict.fromkeys(map(_file_of, self.own_classes)) if file]

    def fingerprint(self) -> str | None:
        """The SHA-256 of the user's code, whatever its line endings. None for a built-in."""
        if not self.own_classes:
            return None
        # A class typed into a notebook has no file.
        parts = [decode_source(path.read_bytes()) for path in self.files] + [
            repr([(name, _code(member)) for name, member in vars(cls).items()])
            for cls in self.own_classes
            if not _file_of(cls)
        ]
        return hashlib.sha256("".join(parts).encode()).hexdigest()


def _file_of(cls: type) -> Path | None:
    name = getattr(sys.modules.get(cls.__module__), "__file__", "")
    return Path(name) if name and Path(name).is_file() else None


def plugin_file(choice: Any) -> str | None:
    """The file of a `file.py:Class`."""
    file = choice.rpartition(":")[0] if isinstance(choice, str) else ""
    return file if file.endswith(".py") else None


def stacked(replay: Any) -> list[Any]:
    """The strategies in `orl+ewc`, or in a list. A plus in the path of a file splits nothing."""
    if not isinstance(replay, str):
        return list(replay) if isinstance(replay, list | tuple) and replay else [replay]
    file, _, name = replay.rpartition(":")
    if "+" not in replay or (name.isidentifier() and Path(file).expanduser().is_file()):
        return [replay.strip()]
    first, _, rest = replay.partition("+")
    return [first.strip(), *stacked(rest.strip())]


def check_names(algo: Any, replay: Any, select: Any) -> None:
    """Refuse an unknown name or a missing file, without importing anything."""
    _check_name(LEARNERS, algo)
    for part in stacked(replay):
        _check_name(STRATEGIES, part)
    _check_name(SELECTORS, select)


def _check_name(registry: Registry, choice: Any) -> None:
    if not isinstance(choice, str) or (registry is LEARNERS and choice.startswith(STOCK_PREFIX)):
        return
    if choice.endswith((".py", ".py:")):
        raise UsageError(f"Name the class too, as in {choice.rstrip(':')}:MyClass.")
    if not (file := plugin_file(choice)):
        registry.target(choice)
    elif not Path(file).expanduser().is_file():
        name = choice.rpartition(":")[2]
        raise UsageError(f"There is no file {file} to take {name} from. Check the path.")


def find_plugin(registry: Registry, choice: str | type) -> Plugin:
    if not isinstance(choice, str | type):
        raise UsageError(f"A {registry.noun} must be a name or a class, not {choice!r:.60}.")
    if not isinstance(choice, str):
        built_in = {
            entry.target: name for name, entry in registry.built_in.items() if not entry.fixed
        }
        target = f"{choice.__module__}:{choice.__name__}"
        plugin = Plugin(built_in.get(target, choice.__name__), choice)
    elif file := plugin_file(choice):
        plugin = _from_file(Path(file).expanduser(), choice.rpartition(":")[2])
    else:
        target = registry.target(choice)
        try:
            plugin = Plugin(
                choice, pkgutil.resolve_name(target), (), registry.entries[choice].fixed
            )
        except Exception as error:
            raise broken(f"{choice} ({target})", [], error) from error
    return plugin


def load_plugin(registry: Registry, choice: str | type) -> Plugin:
    """As `find_plugin`, for a class that must extend the registry's base."""
    plugin, base = find_plugin(registry, choice), pkgutil.resolve_name(registry.base)
    if not (isinstance(plugin.cls, type) and issubclass(plugin.cls, base)):
        raise UsageError(
            f"{plugin.name} is not a {registry.noun}. Make it a subclass of cl_orl.{base.__name__}."
        )
    return plugin


def broken(name: str, files: list[Path], error: BaseException) -> UsageError:
    """An error in a plug-in, told by the last line of its own files that was reached."""
    own = {str(path) for path in files}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
    where = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
    return UsageError(f"The plug-in {name} failed{where}: {type(error).__name__}: {error}")


def _from_file(path: Path, name: str) -> Plugin:
    path = path.resolve()
    label = f"{path.name}:{name}"
    module = ModuleType(f"_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    try:
        source = path.read_bytes()
        # Compiled from the source each time: a cached .pyc can be older than the hashed text.
        code = compile(source, path, "exec")
        known = sys.modules.get(module.__name__)
        if getattr(known, "__source__", None) == source:
            module = sys.modules[module.__name__]
        else:
            sys.modules[module.__name__] = module
            exec(code, vars(module))
            vars(module)["__source__"] = source
    except (Exception, SystemExit) as error:
        raise broken(label, [path], error) from error
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise unknown_name(f"class of {path.name}:", name, classes)
    return Plugin(label, getattr(module, name))


def _code(member: Any) -> Any:
    """What a class's member does or is, without line numbers or addresses."""
    member = inspect.unwrap(getattr(member, "fget", member))
    if inspect.isfunction(member):
        return _code(member.__code__), _code(member.__defaults__)
    if isinstance(member, CodeType):
        return member.co_code, member.co_names, _code(member.co_consts)
    if isinstance(member, tuple | list):
        return [_code(item) for item in member]
    return member if isinstance(member, int | float | str) else None

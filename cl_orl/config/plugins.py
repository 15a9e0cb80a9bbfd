"""Finding the class that a name, a `file.py:Class` or a class object stands for."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from cl_orl.code.beside import forget, importing_beside
from cl_orl.code.files_in_use import with_imports
from cl_orl.code.fingerprint import Fingerprint
from cl_orl.code.ownership import PLATFORM, at_line, error_line, is_made_by_a_call, package_of
from cl_orl.config.registry import D3RLPY_PREFIX, LEARNERS, SELECTORS, STRATEGIES, Registry
from cl_orl.errors import UsageError, unknown_name


@dataclass(frozen=True)
class Plugin:
    """A learner, strategy or selector class, built in or the user's, with its name."""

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
        classes = dict.fromkeys(base for cls in (self.cls, *self.related) for base in cls.__mro__)
        return [
            cls
            for cls in classes
            if package_of(cls.__module__) not in PLATFORM or is_made_by_a_call(cls)
        ]

    @property
    def packages(self) -> set[str]:
        """The packages of `own_classes`. They are the user's even if they are installed."""
        return {package_of(cls.__module__) for cls in self.own_classes}

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint([self.cls, *self.related], self.packages)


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
    if not isinstance(choice, str) or (registry is LEARNERS and choice.startswith(D3RLPY_PREFIX)):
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
        plugin = from_file(Path(file).expanduser(), choice.rpartition(":")[2])
    else:
        target = registry.target(choice)
        try:
            plugin = Plugin(
                choice, pkgutil.resolve_name(target), (), registry.entries[choice].fixed
            )
        except Exception as error:
            raise broken(
                f"{choice} ({target})", error, packages=[package_of(target.partition(":")[0])]
            ) from error
    return plugin


def load_plugin(registry: Registry, choice: str | type) -> Plugin:
    """As `find_plugin`, for a class that must extend the registry's base."""
    plugin, base = find_plugin(registry, choice), pkgutil.resolve_name(registry.base)
    if not (isinstance(plugin.cls, type) and issubclass(plugin.cls, base)):
        raise UsageError(
            f"{plugin.name} is not a {registry.noun}. Make it a subclass of cl_orl.{base.__name__}."
        )
    return plugin


def broken(
    name: str, error: BaseException, plugins: Sequence[Plugin] = (), packages: Sequence[str] = ()
) -> UsageError:
    """The message for a plug-in's error, which names the last line of the user's code to run."""
    own = {*packages, *(package for plugin in plugins for package in plugin.packages)}
    where = _line_of_signature(error, plugins) or error_line(error, own)
    return UsageError(f"The plug-in {name} failed{where}: {type(error).__name__}: {error}")


def _line_of_signature(error: BaseException, plugins: Sequence[Plugin]) -> str:
    """Where a hook with the wrong arguments is defined. It never starts, so no traceback has it."""
    for cls in (cls for plugin in plugins for cls in plugin.own_classes):
        for hook in filter(inspect.isfunction, vars(cls).values()):
            if isinstance(error, TypeError) and str(error).startswith(f"{hook.__qualname__}()"):
                return at_line(hook.__code__.co_filename, hook.__code__.co_firstlineno)
    return ""


def _load(path: Path) -> ModuleType:
    """The module of this file. It runs again only if it or one of its imports has changed."""
    module = ModuleType(f"_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    with importing_beside(path.parent):
        sources = {file: file.read_bytes() for file in with_imports([path], ())}
        before = getattr(sys.modules.get(module.__name__), "__sources__", {})
        if before != sources:
            if any(sources.get(file) != text for file, text in before.items() if file != path):
                forget(before)  # Among them may be modules that its hooks imported.
            # Compiled from the source each time: a cached .pyc can be older than the text.
            code = compile(sources[path], path, "exec", dont_inherit=True)
            sys.modules[module.__name__] = module
            exec(code, vars(module))
            vars(module)["__sources__"] = sources
    return sys.modules[module.__name__]


def from_file(path: Path, name: str) -> Plugin:
    """What has this name in a Python file of the user's."""
    path = path.resolve()
    label = f"{path.name}:{name}"
    try:
        module = _load(path)
    except (Exception, SystemExit) as error:
        raise broken(label, error) from error
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise unknown_name(f"class of {path.name}:", name, classes)
    return Plugin(label, getattr(module, name))

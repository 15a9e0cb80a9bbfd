"""The classes whose instances can be stored, and the names under which they are.

A name such as `cl_orl:Batch`, `torch:Linear` or `own:MyAdapter` has no module path, so a class
can move. Looking one up imports nothing: it searches only modules that are loaded already.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterable
from types import ModuleType

from cl_orl.code.ownership import PLATFORM, is_users, package_of

BUILT_IN = {t.__name__: t for t in (int, float, list, tuple, set, frozenset, dict, OrderedDict)}
_LIBRARY_MODULES = {
    "cl_orl": ("cl_orl.algos.", "cl_orl.core.", "cl_orl.nets.", "cl_orl.strategies."),
    "d3rlpy": ("d3rlpy.algos.", "d3rlpy.models.", "d3rlpy.optimizers.", "d3rlpy.torch_utility"),
    "torch": ("torch.nn.modules.", "torch.optim."),
}
_libraries: dict[tuple[str, str], list[type]] = {}


class StoredClasses:
    """The libraries' classes, and those at the top of the files that define or serve `owners`."""

    def __init__(self, owners: Iterable[type]) -> None:
        bases = [base.__module__ for owner in owners for base in owner.__mro__]
        self._own = list(dict.fromkeys(name for name in bases if package_of(name) not in PLATFORM))
        packages = set(map(package_of, self._own))
        for name in self._own:  # The list grows by the user's modules that these import.
            for value in list(vars(sys.modules[name]).values()) if name in sys.modules else []:
                if isinstance(value, type | ModuleType):
                    other = value.__module__ if isinstance(value, type) else value.__name__
                    if other not in self._own and is_users(other, packages):
                        self._own.append(other)

    def is_own(self, cls: type) -> bool:
        return cls.__module__ in self._own

    def name_of(self, cls: type) -> str | None:
        """Its stored name, or None if it cannot be stored. Namesakes are numbered."""
        if BUILT_IN.get(cls.__name__) is cls:
            return f"builtins:{cls.__name__}"
        origin = "own" if self.is_own(cls) else package_of(cls.__module__)
        if cls not in (namesakes := self._named(origin, cls.__name__)):
            return None
        number = namesakes.index(cls)
        return f"{origin}:{cls.__name__}" + (f":{number}" if number else "")

    def find(self, name: str) -> type:
        """The class with this stored name."""
        origin, bare, number = (*name.split(":"), "0")[:3]
        namesakes = [BUILT_IN.get(bare)] if origin == "builtins" else self._named(origin, bare)
        cls = namesakes[int(number)] if int(number) < len(namesakes) else None
        if cls is None:
            raise ValueError(f"it names the class {name}, which is not allowed")
        return cls

    def _named(self, origin: str, name: str) -> list[type]:
        if origin == "own":
            return _defined_in(self._own, name)
        if not _libraries.get((origin, name)):
            prefixes = _LIBRARY_MODULES.get(origin, ())
            modules = sorted(module for module in list(sys.modules) if module.startswith(prefixes))
            _libraries[origin, name] = _defined_in(modules, name)
        return _libraries[origin, name]


def _defined_in(modules: Iterable[str], name: str) -> list[type]:
    found = ((x, vars(sys.modules[x]).get(name)) for x in modules if x in sys.modules)
    return [
        cls
        for module, cls in found
        if isinstance(cls, type) and cls.__module__ == module and not hasattr(cls, "__del__")
    ]

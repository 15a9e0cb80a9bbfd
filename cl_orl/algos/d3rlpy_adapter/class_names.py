"""The names by which a `.d3` file refers to its learner's class and its config's class."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

import d3rlpy
from d3rlpy.base import LearnableConfig

import cl_orl.algos
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError

_KNOWN_PACKAGES = ("cl_orl", "d3rlpy")
_FORMER_NAMES = {"Stock": "D3rlpyLearner"}


def stored_name(cls: type) -> str:
    """The plain name of one of cl-orl's or d3rlpy's classes, and `module:Class` for a user's."""
    return cls.__name__ if _is_known(cls.__module__) else f"{cls.__module__}:{cls.__qualname__}"


def class_named(stored: str) -> Any:
    """The class with this `stored_name`. Version 0.1.0 put a module before every name."""
    module, _, name = stored.rpartition(":")
    try:
        if module and not _is_known(module):
            return pkgutil.resolve_name(stored)
        return _known_classes()[_FORMER_NAMES.get(name, name)]
    except (ImportError, AttributeError, KeyError) as error:
        raise UsageError(
            f"This policy needs the class {stored}, which cannot be found. Put its module on "
            "PYTHONPATH if it is your own, or else upgrade cl-orl."
        ) from error


def _is_known(module: str) -> bool:
    return module.partition(".")[0] in _KNOWN_PACKAGES


@cache
def _known_classes() -> dict[str, type]:
    """Every learner and config class of cl-orl and d3rlpy, in whichever module it is."""
    found = pkgutil.walk_packages(cl_orl.algos.__path__, "cl_orl.algos.")
    modules = [d3rlpy.algos, *(import_module(module.name) for module in found)]
    return {
        value.__name__: value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and {Learner, LearnableConfig} & set(value.__mro__)
    }

"""Telling the user's own code from that of libraries."""

import linecache
import sys
import traceback
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

PLATFORM = {"cl_orl", "d3rlpy", "gymnasium", "mujoco", "numpy", "torch", *sys.stdlib_module_names}
"""What every run is made with. Results record these versions, as they do the processor."""
_INSTALLED = {"site-packages", "dist-packages"}


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def locations(package: str) -> list[Path]:
    """The folders of a top-level package, or the file of such a module. Nothing is imported."""
    if file := getattr(sys.modules.get(package), "__file__", None):
        return [Path(file).parent if Path(file).stem == "__init__" else Path(file)]
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(place) for place in places if place]


def is_users(module: str | None, own_packages: Collection[str] = ()) -> bool:
    """Whether a module is the user's. An installed one is not, unless it is of `own_packages`."""
    package = package_of(module)
    if package in PLATFORM:
        return False
    if package in ("__main__", *own_packages):
        return True
    return not any(_INSTALLED & set(place.parts) for place in locations(package))


def is_made_by_a_call(cls: type) -> bool:
    """Whether `type(...)` made this class, which then names a standard module as its own."""
    return (
        cls.__module__ in ("abc", "types") and cls not in vars(sys.modules[cls.__module__]).values()
    )


def error_line(error: BaseException, own_packages: Collection[str] = ()) -> str:
    """Where the user's code raised this, such as ` at line 4 of mine.py (`x = y`)`, or nothing."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return at_line(error.filename, error.lineno)
    places = [
        at_line(frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if is_users(frame.f_globals.get("__name__"), own_packages)
    ]
    if places:
        return places[-1]
    return error_line(error.__cause__, own_packages) if error.__cause__ else ""


def at_line(file: str, number: int) -> str:
    linecache.checkcache(file)
    text = linecache.getline(file, number).strip()
    return f" at line {number} of {Path(file).name}" + (f" (`{text:.100}`)" if text else "")

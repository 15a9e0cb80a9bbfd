"""The sweep that makes the final runs with each method's best settings, and its file."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from cl_orl.config.plugins import from_file, plugin_file, stacked
from cl_orl.config.registry import LEARNERS, SELECTORS, STRATEGIES
from cl_orl.config.spelling import split_numbers, whole_number
from cl_orl.errors import UsageError
from cl_orl.files import atomic, writing
from cl_orl.settings import MainSettings
from cl_orl.sweeps.grid import Grid, listed
from cl_orl.sweeps.orders import task_lists
from cl_orl.sweeps.tuning.trials import Search

_BUILT_IN = {
    entry.target: name
    for registry in (LEARNERS, STRATEGIES, SELECTORS)
    for name, entry in registry.built_in.items()
    if not entry.fixed
}


class NotWritableError(Exception):
    """An object of the user's, such as a notebook's class, has no name in a sweep file."""


def best_sweep(searches: Sequence[Search]) -> dict[str, Any]:
    """The arguments of `cl_orl.sweep` for the final runs. Each method is an entry of `grids`."""
    grids = list(map(_grid, searches))
    settings = _take_shared([grid["set"] for grid in grids]) if len(grids) > 1 else {}
    own = [{key: grid.pop(key) for key in ("replay", "set")} for grid in grids]
    shared = _take_shared(grids) | ({"set": settings} if settings else {})
    grids = [a | {k: v for k, v in b.items() if v} for a, b in zip(grids, own, strict=True)]
    return shared | {"grids": grids}


def as_file(sweep: Mapping[str, Any], folder: Path) -> str:
    """The text of a sweep file in this folder. It may raise `NotWritableError`."""

    def refuse(value: Any) -> None:
        raise NotWritableError(f"a {type(value).__name__}")

    def line(value: Any) -> str:
        return json.dumps(value, default=refuse)

    shared = _with_paths({key: value for key, value in sweep.items() if key != "grids"}, folder)
    grids = ",\n".join(f"    {line(_with_paths(grid, folder))}" for grid in sweep["grids"])
    lines = [f"  {line(key)}: {line(value)}" for key, value in shared.items()]
    return "{\n" + ",\n".join([*lines, f'  "grids": [\n{grids}\n  ]']) + "\n}\n"


def replace_file(path: Path, text: str | None) -> Path | None:
    """Write the file, or with None leave none. One with other content is moved, and returned."""
    kept = None
    with writing(path):
        if path.exists() and (text is None or path.read_bytes() != text.encode()):
            names = (path.with_suffix(f".{number}.json") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
        if text is not None:
            with atomic(path) as scratch:
                scratch.write_bytes(text.encode())
    return kept


def _grid(search: Search) -> dict[str, Any]:
    """All the options of one method's final runs, apart from those that have their defaults."""
    method, grid = search.method, search.method.grid
    tasks = task_lists(grid.tasks)
    options = {"dataset": listed(grid.dataset, "dataset"), "orders": grid.orders}
    options["tasks"] = tasks[0] if len(tasks) == 1 else tasks
    options |= {"source": grid.source, "data_dir": grid.data_dir}
    options["seeds"] = [int(whole_number(x)) for x in listed(split_numbers(grid.seeds), "seeds")]
    options |= {key: getattr(method.options, key) for key in MainSettings.model_fields}
    options = {
        key: value
        for key, value in options.items()
        if key == "algo" or (key != "seed" and value != Grid.model_fields[key].default)
    }
    fixed = {key: method.defaults[key] for key in method.options.set if key in method.defaults}
    values = fixed | (search.best.values if search.best else {})
    settings = {key: _as_one(value) for key, value in values.items()}
    return options | {"replay": _as_one_choice(method.options.replay), "set": settings}


def _as_one(value: Any) -> Any:
    """A setting's value, in a form that a sweep does not take for several."""
    is_text = isinstance(value, str) and not value.isidentifier()
    return [value] if is_text or isinstance(value, list) else value


def _as_one_choice(replay: Any) -> Any:
    if isinstance(replay, list | tuple):
        return replay[0] if len(replay) == 1 else [list(replay)]
    return replay


def _take_shared(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Remove the entries that all these dictionaries have alike, and return them."""

    def is_alike(one: Any, other: Any) -> bool:
        with suppress(ValueError):  # Data in memory may hold arrays.
            return bool(one == other)
        return False

    shared = {
        key: value
        for key, value in parts[0].items()
        if all(key in part and is_alike(part[key], value) for part in parts)
    }
    for part in parts:
        for key in shared:
            del part[key]
    return shared


def _with_paths(grid: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The grid, with its files and classes as a sweep file in this folder names them."""
    written = dict(grid)
    if "dataset" in grid:
        written["dataset"] = [_dataset(dataset, folder) for dataset in grid["dataset"]]
    if "data_dir" in grid:
        written["data_dir"] = _relative(grid["data_dir"], folder)
    for option in grid.keys() & {"algo", "select"}:
        name = _choice(grid[option], folder)
        written[option] = [name] if "," in name else name
    if "replay" in grid:
        choice = grid["replay"][0] if isinstance(grid["replay"], list) else grid["replay"]
        parts = [_choice(part, folder) for part in stacked(choice)]
        is_plain = not any("," in part or "+" in part for part in parts)
        written["replay"] = "+".join(parts) if is_plain else [parts]
    return written


def _dataset(dataset: Any, folder: Path) -> Any:
    if isinstance(dataset, Mapping) or not (path := Path(dataset).expanduser()).is_file():
        return dataset
    # A sweep file takes only the name of a JSON file for a path that starts at its folder.
    return _relative(path, folder) if path.suffix.lower() == ".json" else str(path.absolute())


def _choice(choice: Any, folder: Path) -> str:
    """The name of a learner, strategy or selector, or its `file.py:Class`."""
    if isinstance(choice, str):
        file = plugin_file(choice)
        return f"{_relative(file, folder)}:{choice.rpartition(':')[2]}" if file else choice
    if not isinstance(choice, type):
        raise NotWritableError(f"a {type(choice).__name__}")
    if built_in := _BUILT_IN.get(f"{choice.__module__}:{choice.__name__}"):
        return built_in
    module = sys.modules.get(choice.__module__)
    file = getattr(module, "__file__", None)
    name = choice.__qualname__
    if file and choice.__module__ != "__main__" and getattr(module, name, None) is choice:
        with suppress(UsageError):  # A module of a package may not load on its own.
            from_file(Path(file), name)
            return f"{_relative(file, folder)}:{name}"
    raise NotWritableError(f"the class {choice.__name__}")


def _relative(path: str | Path, folder: Path) -> str:
    path = Path(path).expanduser().absolute()
    path = path.parent.resolve() / path.name
    with suppress(ValueError):  # On Windows, it may be on another drive.
        path = Path(os.path.relpath(path, folder.resolve()))
    return path.as_posix()

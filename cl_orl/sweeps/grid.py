"""From a sweep's options or file to the options of each run, without importing PyTorch."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from cl_orl.config.names import usual_setting
from cl_orl.config.options import Options
from cl_orl.config.plugins import check_names, stacked
from cl_orl.config.spelling import Repeated, split_numbers, whole_number
from cl_orl.errors import UsageError
from cl_orl.reporting.tuning_runs import TUNING_SEEDS
from cl_orl.sweeps.orders import in_orders, task_lists
from cl_orl.tasks.plan import Plan, make_plan
from cl_orl.tasks.sequence_file import read_json
from cl_orl.validation import Strict, checked

MOST_RUNS = 100_000
_MEMORY_SIZES = {"memory", "memory_total"}
"""These exclude each other, so either one overrides both."""


class Grid(Strict):
    """A sweep's options. Every combination of their values is a run.

    `set`'s values, and the fields from `dataset` to `seeds`, may be lists. `tasks` may be a list of
    lists.
    """

    dataset: Any = None
    algo: Any = "td3_plus_bc"
    replay: Any = "none"
    select: Any = None
    memory: Any = None
    memory_total: Any = None
    steps: Any = None
    online: Any = 0
    seeds: Any = None
    tasks: Any = None
    orders: Annotated[int, BeforeValidator(whole_number)] = Field(1, ge=1, le=MOST_RUNS)
    source: str | None = None
    data_dir: Path | None = None
    preset: Any = "quick"
    set: dict[str, Any] = Field(default_factory=dict)

    def overridden(self, by: Mapping[str, Any]) -> "Grid":
        given = {key: value for key, value in by.items() if value is not None}
        settings = dict(given.get("set", {}))
        kept = {key: value for key, value in self.set.items() if key not in settings}
        if given.keys() & _MEMORY_SIZES:
            given = dict.fromkeys(_MEMORY_SIZES) | given
        merged = dict(self) | given | {"set": kept | settings}
        return checked(Grid.model_validate, merged, lambda key: f"--{key}")


class _File(Grid):
    grids: list[Grid] = Field(default_factory=lambda: [Grid()], min_length=1)
    """Each of these changes the file's other keys for one part of the sweep."""


@dataclass(frozen=True, eq=False)
class Cell:
    """One sequence in one order, with one learner, strategy, selector, budget and seed."""

    plan: Plan
    options: Options
    """Its `set` may still hold several values for a key: see `combinations`."""


def read_grids(path: Path) -> list[Grid]:
    """A sweep file's grids. Paths in it are relative to it."""
    content = read_json(path, "sweep")
    keys = list(_File.model_fields)
    file = checked(
        _File.model_validate, content, lambda key: f"In {path}, {key or 'the content'}", keys
    )
    common = Grid(**{key: value for key, value in file if key != "grids"})
    return [_relative_to(path.absolute().parent, grid) for grid in _parts(common, file)]


def split_grid(common: Grid, parts: Any) -> list[Grid]:
    """The grids of the argument `grids`, each of which changes `common` for a part of the sweep."""
    file = checked(_File.model_validate, {"grids": parts}, str, list(Grid.model_fields))
    return _parts(common, file)


def _parts(common: Grid, file: _File) -> list[Grid]:
    return [
        common.overridden({key: getattr(part, key) for key in part.model_fields_set})
        for part in file.grids
    ]


def cells(grid: Grid, device: str, threads: int) -> list[Cell]:
    if grid.dataset is None:
        raise UsageError("A sweep needs --dataset, or a sweep file that names one.")
    names = ("algo", "replay", "select", "memory", "memory_total", "steps", "online")
    axes = {name: listed(getattr(grid, name), name.replace("_", "-")) for name in names}
    axes["seed"] = [0] if grid.seeds is None else listed(split_numbers(grid.seeds), "seeds")
    sequences = list(product(listed(grid.dataset, "dataset"), task_lists(grid.tasks)))
    check_size(len(sequences) * grid.orders * prod(map(len, axes.values())))
    plans = [
        plan
        for dataset, tasks in sequences
        for plan in in_orders(make_plan(dataset, tasks, grid.source, grid.data_dir), grid.orders)
    ]
    shared = {"preset": grid.preset, "out": None, "device": device, "threads": threads}
    chosen = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    options = [Options.check(**shared, **values, set=_settings(grid, values)) for values in chosen]
    for one in options:
        check_names(one.algo, one.replay, one.select)
        if one.seed in TUNING_SEEDS:
            raise UsageError(f"The seed {one.seed} is kept for tuning. Choose other --seeds.")
    return [Cell(plan, one) for plan in plans for one in options]


def combinations(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each choice among the `given` values, for the keys that are in `defaults`."""
    axes = {
        k: values_of(k, v, isinstance(defaults[k], list | tuple))
        for k, v in given.items()
        if k in defaults
    }
    check_size(prod(map(len, axes.values())))
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise UsageError(f"This sweep has over {MOST_RUNS:,} runs. Split it into smaller ones.")


def _settings(grid: Grid, choices: Mapping[str, Any]) -> dict[str, Any]:
    """`set` with standard keys. Spellings of one key add up, and override those of a file."""
    settings: dict[str, Any] = {}
    for key, value in (usual_setting(*pair, choices) for pair in grid.set.items()):
        if isinstance(earlier := settings.get(key), Repeated):
            value = Repeated(earlier + value)
        settings[key] = value
    return settings


def values_of(key: str, value: Any, is_list: bool) -> list[Any]:
    """The values to try for one key. Several values of a list are written `[64,64],[256,256]`."""
    if isinstance(value, Repeated):
        return [one for text in value for one in values_of(key, text, is_list)]
    if not is_list:
        return listed(value, f"set {key}")
    if isinstance(value, str):
        return re.findall(r"\[[^][]*]|\([^()]*\)", value) or [value]
    nested = isinstance(value, Sequence) and value and isinstance(value[0], list | tuple)
    return list(value) if nested else [value]


def listed(value: Any, name: str) -> list[Any]:
    """The values of the option `name`: one, a list, or a text with commas."""
    if isinstance(value, Repeated):
        return [one for text in value for one in listed(text, name)]
    if isinstance(value, str) and not os.path.isfile(re.sub(r":\w+$", "", value)):  # noqa: PTH113
        value = [part.strip() for part in value.strip().strip("[]").split(",") if part.strip()]
    if isinstance(value, str | Mapping) or not hasattr(value, "__len__"):
        return [value]
    check_size(len(value))
    if len(value) == 0:
        raise UsageError(f"--{name} is empty. Give it at least one value.")
    return list(value)


def _relative_to(folder: Path, grid: Grid) -> Grid:
    def located(choice: Any) -> Any:
        is_path = isinstance(choice, str) and re.search(r"\.(json|py:\w+)$", choice, re.IGNORECASE)
        return str(folder / Path(choice).expanduser()) if is_path else choice

    names = ("dataset", "algo", "select")
    paths: dict[str, Any] = {k: list(map(located, listed(getattr(grid, k), k))) for k in names}
    paths["dataset"] = grid.dataset and paths["dataset"]
    paths["replay"] = [list(map(located, stacked(x))) for x in listed(grid.replay, "replay")]
    return grid.overridden(
        paths | {"data_dir": grid.data_dir and folder / grid.data_dir.expanduser()}
    )

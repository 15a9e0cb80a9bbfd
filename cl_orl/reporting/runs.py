"""One finished or diverged run, as much of it as a report needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from cl_orl.reporting.identity import DATA_KEYS, Settings, identity
from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.pooling import Order, Trial
from cl_orl.reporting.provenance import has_idle_zero
from cl_orl.reporting.result import DIVERGED, KEPT, OWNER, Provenance, Result, RunName, read_json
from cl_orl.reporting.statistics import Array
from cl_orl.reporting.text import natural
from cl_orl.settings import role_of
from cl_orl.validation import checked

ONLINE = "online"
"""The setting that counts the steps of interaction in each task. Offline runs lack it here."""
_COSTS = (
    "parameters",
    "added_parameters",
    "memory_bytes",
    "peak_bytes",
    "rehearsed_rows",
    "train_seconds",
    "total_seconds",
)


class _Owner(BaseModel):
    """What a report relies on in run.json."""

    identity: RunName


class _Diverged(BaseModel):
    reason: str


@dataclass(frozen=True)
class DivergedRun:
    """A run that ended without a result, because its numbers were no longer finite."""

    seed: int
    settings: Settings
    """As in `ReportedRun`."""
    reason: str


@dataclass(frozen=True, eq=False)
class ReportedRun:
    """A finished run, with its numbers as arrays."""

    path: Path
    seed: int
    settings: Settings
    """Its identity without the seed, `eval_tasks` and what it does not use. Values are hashable."""
    sequence: Settings
    """What it must share with the runs that it is compared with: its tasks in any order, their data
    and simulators, what scores 0, and its steps of interaction."""
    order: Order
    provenance: Provenance
    precisions: tuple[str, ...]
    """Those that it computed in. A run that was resumed on another machine may have two."""
    measures: dict[str, float]
    """Its metrics and costs."""
    returns: Array
    scores: Array
    updates: Array
    curves: Array
    """The score on each task, at each of `updates`. It is NaN where the task was not scored."""
    curve_returns: Array
    learning: Array
    """The place of the task that was being learned at each of `updates`, or NaN before any."""
    areas: Array
    """Each task's mean score while it was being learned, with 1 for an expert's."""

    @property
    def trial(self) -> Trial:
        return Trial(self.order, self.seed)

    @property
    def tasks(self) -> tuple[str, ...]:
        """Their names, in the order in which it learned them."""
        return tuple(self.settings["tasks"])

    @property
    def kept(self) -> Path:
        return self.path.parent / KEPT


def read_run(path: Path) -> ReportedRun:
    result = Result.read(path)
    provenance, code = result.provenance, result.provenance.get("code", {})
    settings = identity(result.config, provenance["datasets"], provenance["plugins"], code)
    seed = settings.pop("seed")
    measures: dict[str, Any] = metrics(result.scores)
    measures |= {name: result.cost.get(name) for name in _COSTS}
    curves = np.array([point["scores"] for point in result.curves], dtype=float)
    learning = np.array([point["task"] for point in result.curves], dtype=float)
    during = learning[:, None] == np.arange(curves.shape[1])
    machines = [*provenance["resumed_from"], provenance]
    order = _order(result)
    return ReportedRun(
        path=path,
        seed=seed,
        settings=_comparable(settings),
        sequence=_sequence(result, order),
        order=order,
        provenance=provenance,
        precisions=tuple(dict.fromkeys(each.get("precision", "float32") for each in machines)),
        measures={name: nan if value is None else float(value) for name, value in measures.items()},
        returns=np.array(result.returns, dtype=float),
        scores=np.array(result.scores, dtype=float),
        updates=np.array([point["updates"] for point in result.curves], dtype=float),
        curves=curves,
        curve_returns=np.array([point["returns"] for point in result.curves], dtype=float),
        learning=learning,
        areas=curves.mean(axis=0, where=during) / 100,
    )


def read_diverged(folder: Path) -> DivergedRun:
    note, owner = folder / DIVERGED, folder / OWNER
    diverged = checked(_Diverged.model_validate, read_json(note), lambda key: f"In {note}, {key}")
    stored = read_json(owner)
    checked(_Owner.model_validate, stored, lambda key: f"In {owner}, {key}")
    seed = stored["identity"].pop("seed")
    return DivergedRun(seed, _comparable(stored["identity"]), diverged.reason)


def _own_names(result: Result) -> list[str]:
    """The names of its tasks. A task that is named after its place has none that stays."""
    return ["task" if x == f"task {at}" else x for at, x in enumerate(result.config["tasks"])]


def _order(result: Result) -> Order:
    """Number a run's tasks in a way that does not depend on the order in which it learned them."""
    tasks = [
        (natural(name), dataset["sha256"], str(dataset["environment"]))
        for name, dataset in zip(_own_names(result), result.provenance["datasets"], strict=True)
    ]
    numbers = {task: number for number, task in enumerate(sorted(set(tasks)))}
    return tuple(numbers[task] for task in tasks)


def _sequence(result: Result, order: Order) -> Settings:
    def in_order(items: Sequence[Any]) -> list[Any]:
        return [item for _, item in sorted(zip(order, items, strict=False), key=lambda x: x[0])]

    config, code = result.config, result.provenance.get("code", {})
    datasets = in_order(result.provenance["datasets"])
    names = {"dataset": config["dataset"], "tasks": in_order(_own_names(result))}
    simulators = {"environments": in_order(code["environments"])} if "environments" in code else {}
    own = identity(names | {"held_out": config.get("held_out")}, datasets, {}, simulators)
    return {key: _frozen(own[key]) for key in DATA_KEYS} | {
        # Older results always take the random return, and so have another scale.
        "zero": "idle" if has_idle_zero(datasets) else "random",
        ONLINE: _frozen(config.get(ONLINE) or 0),
    }


def _comparable(settings: Settings) -> Settings:
    return {
        key: _frozen(value)
        for key, value in settings.items()
        if value is not None and role_of(key).label != "never" and (key != ONLINE or value)
    }


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((key, _frozen(value[key])) for key in sorted(value))
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

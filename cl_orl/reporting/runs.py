"""One finished or diverged run, as much of it as a report needs."""

from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from cl_orl.reporting.identity import Settings, identity
from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.result import DIVERGED, KEPT, OWNER, Provenance, Result, RunName, read_json
from cl_orl.reporting.statistics import Array
from cl_orl.settings import role_of
from cl_orl.validation import checked

_COSTS = ("memory_bytes", "peak_bytes", "rehearsed_rows", "train_seconds", "total_seconds")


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
    areas: Array
    """Each task's mean score while it was being learned, with 1 for an expert's."""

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
    return ReportedRun(
        path=path,
        seed=seed,
        settings=_comparable(settings),
        provenance=provenance,
        precisions=tuple(dict.fromkeys(each.get("precision", "float32") for each in machines)),
        measures={name: nan if value is None else float(value) for name, value in measures.items()},
        returns=np.array(result.returns, dtype=float),
        scores=np.array(result.scores, dtype=float),
        updates=np.array([point["updates"] for point in result.curves], dtype=float),
        curves=curves,
        areas=curves.mean(axis=0, where=during) / 100,
    )


def read_diverged(folder: Path) -> DivergedRun:
    note, owner = folder / DIVERGED, folder / OWNER
    diverged = checked(_Diverged.model_validate, read_json(note), lambda key: f"In {note}, {key}")
    stored = read_json(owner)
    checked(_Owner.model_validate, stored, lambda key: f"In {owner}, {key}")
    seed = stored["identity"].pop("seed")
    return DivergedRun(seed, _comparable(stored["identity"]), diverged.reason)


def _comparable(settings: Settings) -> Settings:
    return {
        key: _frozen(value)
        for key, value in settings.items()
        if value is not None and role_of(key).label != "never"
    }


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((key, _frozen(value[key])) for key in sorted(value))
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

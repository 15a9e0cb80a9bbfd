"""One finished or diverged run, as much of it as a report needs."""

from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, StrictInt

from cl_orl.errors import UsageError
from cl_orl.reporting.identity import Settings, identity
from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.provenance import Origin, Scale
from cl_orl.reporting.result import DIVERGED, KEPT, OWNER, read_json
from cl_orl.reporting.statistics import Array
from cl_orl.validation import checked

_Row = list[FiniteFloat | None]


class _Config(BaseModel):
    dataset: str
    tasks: list[str] = Field(min_length=1)
    algo: str
    replay: str
    seed: StrictInt


class _References(BaseModel):
    source: Scale


class _Dataset(BaseModel):
    origin: Origin
    sha256: str
    environment: Any
    references: _References | None


class _Machine(BaseModel):
    precision: str = "float32"  # The oldest results lack it.


class _Provenance(_Machine):
    resumed_from: list[_Machine] = []
    datasets: list[_Dataset]
    plugins: dict[str, str]
    code: dict[str, Any] = {}
    hardware: str
    versions: dict[str, str]


class _Point(BaseModel):
    updates: FiniteFloat
    task: int | None
    scores: _Row


class _Cost(BaseModel):
    memory_bytes: FiniteFloat
    peak_bytes: FiniteFloat | None = None
    rehearsed_rows: FiniteFloat | None = None
    train_seconds: FiniteFloat
    total_seconds: FiniteFloat


class _Content(BaseModel):
    """What a report relies on in result.json."""

    config: _Config
    provenance: _Provenance
    returns: list[_Row]
    scores: list[_Row]
    curves: list[_Point]
    cost: _Cost

    def fits_its_tasks(self) -> bool:
        count = len(self.config.tasks)
        rows = [*self.scores, *self.returns, *(point.scores for point in self.curves)]
        return (
            len(self.scores) == len(self.returns) == count + 1
            and {len(self.provenance.datasets), *map(len, rows)} == {count}
            and {point.task for point in self.curves} == {None, *range(count)}
            and len({tuple(score is None for score in row) for row in self.scores}) == 1
        )


class _Owner(BaseModel):
    """What a report relies on in run.json."""

    identity: _Config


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
    path: Path
    seed: int
    settings: Settings
    """Its identity without the seed, and without what it does not use. Values are hashable."""
    provenance: Settings
    precisions: tuple[str, ...]
    """Those that it computed in. A run that was resumed on another machine may have two."""
    measures: dict[str, float]
    """Its metrics and costs."""
    returns: Array
    scores: Array
    updates: Array
    curves: Array
    """The score on each task, at each of `updates`."""
    areas: Array
    """Each task's mean score while it was being learned, with 1 for an expert's."""

    @property
    def kept(self) -> Path:
        return self.path.parent / KEPT


def read_run(path: Path) -> ReportedRun:
    stored = read_json(path)
    content = checked(_Content.model_validate, stored, lambda key: f"In {path}, {key}")
    if not content.fits_its_tasks():
        raise UsageError(f"{path} is damaged: its scores do not fit its tasks. Restore it.")
    provenance, code = stored["provenance"], content.provenance.code
    settings = identity(stored["config"], provenance["datasets"], provenance["plugins"], code)
    seed = settings.pop("seed")
    measures = metrics(content.scores) | content.cost.model_dump()
    curves = np.array([point.scores for point in content.curves], dtype=float)
    learning = np.array([point.task for point in content.curves], dtype=float)
    during = learning[:, None] == np.arange(curves.shape[1])
    machines = [*content.provenance.resumed_from, content.provenance]
    return ReportedRun(
        path=path,
        seed=seed,
        settings=_comparable(settings),
        provenance=provenance,
        precisions=tuple(dict.fromkeys(machine.precision for machine in machines)),
        measures={name: nan if value is None else value for name, value in measures.items()},
        returns=np.array(content.returns, dtype=float),
        scores=np.array(content.scores, dtype=float),
        updates=np.array([point.updates for point in content.curves], dtype=float),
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
    return {key: _frozen(value) for key, value in settings.items() if value is not None}


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((key, _frozen(value[key])) for key in sorted(value))
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

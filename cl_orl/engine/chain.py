"""A whole run: a stage per task, with evaluations and checkpoints along the way."""

import time
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from cl_orl.algos.learner import Learner
from cl_orl.engine.checkpoint import readable
from cl_orl.engine.evaluation import Evaluator
from cl_orl.engine.interrupts import Stopped, deferred_signals
from cl_orl.engine.model_cache import fit_or_load
from cl_orl.engine.model_scores import ModelScores
from cl_orl.engine.policies import save_policy
from cl_orl.engine.training import Training


class Observer(Protocol):
    def advanced(self, task: int, updates: int, phase: str = "") -> None:
        """The run has made this many updates in all, and is in this phase of this task."""

    def evaluated(self, point: dict[str, Any]) -> None:
        """This point was added to the curves."""


@dataclass(frozen=True)
class Cadence:
    """How often a run stops to evaluate and to save."""

    eval_episodes: int
    """For each entry of the score matrix."""
    curve_episodes: int
    """For each evaluation in the middle of a task."""
    eval_points: int
    """Evaluations per task, the one at its end included."""
    checkpoint_seconds: float


@dataclass
class Record:
    """How far a run is, and what it has measured."""

    task: int = 0
    step: int = 0
    returns: list[list[float | None]] = field(default_factory=list)
    policies: list[list[str]] = field(default_factory=list)
    curves: list[dict[str, Any]] = field(default_factory=list)
    machines: list[dict[str, Any]] = field(default_factory=list)
    train_seconds: float = 0.0
    total_seconds: float = 0.0
    parameters: int = 0
    memory_bytes: int = 0
    model_errors: list[list[list[float]]] = field(default_factory=list)
    """After each task, the `HoldoutErrors` on every task so far."""


class Chain:
    """Continues from `checkpoint` if that file exists."""

    def __init__(
        self,
        training: Training,
        evaluator: Evaluator,
        observer: Observer,
        *,
        checkpoint: Path,
        policy_folder: Path,
        cadence: Cadence,
        started: float,
    ) -> None:
        self._training, self._evaluator, self._observer = training, evaluator, observer
        self._checkpoint, self._policy_folder = checkpoint, policy_folder
        self._cadence, points = cadence, cadence.eval_points
        self._steps, steps = training.updates_per_task, training.allowance.steps
        first = training.learner.model_updates
        self._during = {first + steps * point // points for point in range(1, points)} - {first}
        self._model_scores = ModelScores(training)
        training.fit_model = partial(fit_or_load, pause=self._stop_if_asked)
        self._clock = self._saved_at = started
        self.record = Record()
        self._within_task: dict[str, Tensor] = {}
        if checkpoint.exists():
            self._within_task, content = training.checkpointer.load(checkpoint)
            with readable(checkpoint):
                self.record = Record(**content["record"])

    @property
    def updates(self) -> int:
        return self.record.task * self._steps + self.record.step

    def run(self) -> Record:
        with deferred_signals() as self._signals:
            self._observer.advanced(self.record.task, self.updates)
            if not self.record.returns:
                self._score_row(trained=None)
                self._save()
            while self.record.task < len(self._training.sequence):
                self._stop_if_asked()
                self._learn_task()
            self._stop_if_asked()
        return self.record

    def _learn_task(self) -> None:
        record, training = self.record, self._training
        stage = training.stage(record.task, begun=record.step > 0)
        task = stage.task
        if record.step > 0:
            with readable(self._checkpoint):
                stage.restore(self._within_task)
            self._within_task.clear()
        phases = training.learner.phases(task.steps)

        def after_update(count: int) -> None:
            if count in self._during:
                stage.check_finite()
                record.train_seconds += self._tick()
                updates = task.index * self._steps + count
                self._evaluate(
                    training.policies(), task.index, updates, self._cadence.curve_episodes
                )

        while record.step < self._steps:
            phase = next((name for name, span in phases.items() if record.step in span), "")
            self._observer.advanced(record.task, self.updates, phase)
            record.step = stage.train_block(record.step, after_update)
            record.train_seconds += self._tick()
            due = self._signals or self._clock - self._saved_at >= self._cadence.checkpoint_seconds
            if due:
                self._save(stage.state())
                self._stop_if_asked()
        stage.end()
        record.train_seconds += self._tick()
        record.parameters = sum(group.network.weights.numel() for group in stage.updater.groups)
        record.memory_bytes = max(record.memory_bytes, training.audit_memory(task.index))
        if (model := stage.feed.model) is not None:
            earlier = record.model_errors[-1] if record.model_errors else []
            record.model_errors.append(self._model_scores.after(task.index, model, earlier))
        record.task, record.step = task.index + 1, 0
        self._observer.advanced(task.index, self.updates)
        self._score_row(trained=task.index)
        self._save()

    def _evaluate(
        self, policies: list[Learner[Any]], trained: int | None, updates: int, episodes: int
    ) -> list[float | None]:
        returns = self._evaluator.mean_returns(policies, episodes)
        scores = [task.score(r) for task, r in zip(self._training.sequence, returns, strict=True)]
        point: dict[str, Any] = {"updates": updates, "task": trained, "episodes": episodes}
        point |= {"returns": returns, "scores": scores}
        self.record.curves.append(point)
        self._observer.evaluated(point)
        self._tick()
        return returns

    def _score_row(self, trained: int | None) -> None:
        policies, scaler = self._training.policies(), self._training.scaler
        row = self._evaluate(policies, trained, self.updates, self._cadence.eval_episodes)
        self.record.returns.append(row)
        names = {p: save_policy(self._policy_folder, p, scaler) for p in dict.fromkeys(policies)}
        self.record.policies.append([names[policy] for policy in policies])

    def _save(self, within_task: dict[str, Tensor] | None = None) -> None:
        self._tick()
        content = {"record": asdict(self.record)}
        self._training.checkpointer.save(self._checkpoint, within_task or {}, content)
        self._tick()
        self._saved_at = self._clock

    def _tick(self) -> float:
        """Add the time since the last tick to the total, and return it."""
        before, self._clock = self._clock, time.monotonic()
        self.record.total_seconds += self._clock - before
        return self._clock - before

    def _stop_if_asked(self) -> None:
        if self._signals:
            raise Stopped(self._signals[0])

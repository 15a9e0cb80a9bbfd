"""A whole run: a stage per task, with evaluations and checkpoints along the way."""

import logging
import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from cl_orl.algos.learner import Learner
from cl_orl.engine.evaluation import Evaluator, Scorer
from cl_orl.engine.interrupts import Stopped, deferred_signals
from cl_orl.engine.kept_states import save_kept_states
from cl_orl.engine.model_cache import fit_or_load
from cl_orl.engine.model_scores import ModelScores
from cl_orl.engine.policies import is_policy, load_policy, policy_name, save_policy
from cl_orl.engine.record import Record
from cl_orl.engine.stage import BLOCK, Stage
from cl_orl.engine.tensor_files import Saved, is_intact, readable
from cl_orl.engine.training import Training
from cl_orl.errors import DamagedFileError
from cl_orl.strategies.promises import overrides
from cl_orl.strategies.stack import keeper_of, parts_of

log = logging.getLogger(__name__)

_LOSS_POINTS = 30
"""About how many times in a task its losses are logged."""


class Observer(Protocol):
    def advanced(self, task: int, updates: int, phase: str = "") -> None:
        """The run has made this many updates in all, and is in this phase of this task."""

    def evaluated(self, point: dict[str, Any]) -> None:
        """This point was added to the curves."""

    def wants_stop(self) -> bool:
        """Whether the run should save itself and stop, as it does on a signal."""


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


class Files(NamedTuple):
    checkpoint: Path
    policies: Path
    kept: Path
    owner: str
    """A hash of the run's identity. Its checkpoints have it, so that no other run takes them."""


class StopRequests:
    """Signals, and the observer's wish to stop. Strategies can reach it, so it knows no run."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.signals: list[int] = []

    def pending(self) -> bool:
        if not self.signals and self._observer.wants_stop():
            self.signals.append(signal.SIGTERM)
        return bool(self.signals)

    def obey(self) -> None:
        if self.pending():
            raise Stopped(self.signals[0])


class Chain:
    """Continues from its checkpoint if that file exists."""

    def __init__(
        self,
        training: Training,
        evaluator: Evaluator,
        observer: Observer,
        files: Files,
        cadence: Cadence,
        started: float,
    ) -> None:
        self._training, self._scorer, self._observer = training, Scorer(evaluator), observer
        self._files, self._cadence, points = files, cadence, cadence.eval_points
        self._steps, steps = training.updates_per_task, training.allowance.steps
        first = training.learner.model_updates
        self._during = {first + steps * point // points for point in range(1, points)} - {first}
        self._model_scores = ModelScores(training)
        self._stop = StopRequests(observer)
        training.fit_model = partial(fit_or_load, pause=self._stop.obey)
        self._clock = self._saved_at = started
        self._log: Callable[[dict[str, Any]], None] = lambda point: None
        self._for_others, initial = False, training.held_bytes()
        self.record = Record(peak_bytes=initial, initial_bytes=initial)
        self._within_task: dict[str, Tensor] = {}
        if files.checkpoint.exists():
            self._resume()

    @property
    def updates(self) -> int:
        return self.record.task * self._steps + self.record.step

    @property
    def all_updates(self) -> int:
        return len(self._training.sequence) * self._steps

    def run(self, log: Callable[[dict[str, Any]], None]) -> Record:
        """`log` gets every point of the record's `losses` and `curves`, from the first."""
        self._log = log
        for point in sorted(self.record.losses + self.record.curves, key=itemgetter("updates")):
            log(point)
        with deferred_signals() as self._stop.signals:
            self._begin()
            while self.record.task < len(self._training.sequence):
                self._end_task(self._learn_task())
            self._stop.obey()
        return self.record

    def run_for_others(self) -> None:
        """Leave a checkpoint from just before the first task's `end_task`, for `adopt`."""
        self._for_others = True
        with deferred_signals() as self._stop.signals:
            self._begin()
            self._save(self._learn_task().state())

    def adopt(self, shared: Files, *, with_strategy: bool) -> None:
        """Start from the checkpoint of `run_for_others`, as if this run had got there itself."""
        training, learner = self._training, self._training.learner
        untrained, initial = self._saved_policies(training.policies()), self.record.initial_bytes
        if not with_strategy:
            training.stage(0)  # For its `begin_task`.
        self._load(shared, partial(training.checkpointer.adopt, with_strategy=with_strategy))
        record = self.record
        record.policies = [untrained]
        record.peak_bytes += initial - record.initial_bytes
        record.initial_bytes = initial
        if not with_strategy and any(overrides(p, "policy") for p in parts_of(training.strategy)):
            points, record.curves, device = record.curves, [], learner.layout.device
            for point, name in zip(points, record.snapshots, strict=True):
                then, _ = load_policy(shared.policies / name, type(learner), learner.config, device)
                policies = training.policies(then)
                self._evaluate(policies, point["task"], point["updates"], point["episodes"])
            record.returns = [record.curves[0]["returns"]]
        record.snapshots = []

    def _resume(self) -> None:
        """Go on from the checkpoint, and write those of its policies again that it still has."""
        files, training = self._files, self._training
        untrained = [policy.copy() for policy in dict.fromkeys(training.policies())]
        has_owner = self._load(files, training.checkpointer.load)
        record = self.record
        if not has_owner and not is_policy(files.policies / record.policies[0][0], untrained[0]):
            raise _of_another_run(files.checkpoint)
        named = {name for row in record.policies for name in row}
        at_hand = untrained + (training.policies() if record.step == 0 else [])
        self._saved_policies([policy for policy in set(at_hand) if policy_name(policy) in named])
        if lost := sorted(name for name in named if not is_intact(files.policies / name)):
            log.warning(
                "These files in %s are missing or damaged: %s. Their scores are safe, but those "
                "policies cannot be evaluated or exported unless you restore them.",
                files.policies,
                ", ".join(lost),
            )

    def _load(self, files: Files, load: Callable[[Path], Saved]) -> bool:
        """Take the state of a checkpoint. Return whether it names its owner: format 1 does not."""
        self._within_task, content = load(files.checkpoint)
        if content.get("owner", files.owner) != files.owner:
            raise _of_another_run(files.checkpoint)
        with readable(files.checkpoint):
            saved = content["record"]  # An older checkpoint has no peak.
            self.record = Record(**{"peak_bytes": saved["memory_bytes"], **saved})
        return "owner" in content

    def _begin(self) -> None:
        self._observer.advanced(self.record.task, self.updates)
        if not self.record.returns:
            self._score_row(trained=None)
            self._save()

    def _learn_task(self) -> Stage:
        self._stop.obey()
        record, training = self.record, self._training
        stage = training.stage(record.task, begun=record.step > 0)
        task = stage.task
        if record.step > 0:
            with readable(self._files.checkpoint):
                stage.restore(self._within_task)
            self._within_task.clear()
        else:
            self._note_peak(stage)
        phases = training.learner.phases(task.steps)
        blocks_per_point = math.ceil(self._steps / BLOCK / _LOSS_POINTS)

        def evaluate(count: int) -> None:
            stage.check_finite()
            record.train_seconds += self._tick()
            updates = task.index * self._steps + count
            self._evaluate(training.policies(), task.index, updates, self._cadence.curve_episodes)

        pauses = {count: partial(evaluate, count) for count in self._during}
        while record.step < self._steps:
            phase = next((name for name, span in phases.items() if record.step in span), "")
            self._observer.advanced(record.task, self.updates, phase)
            record.step = stage.train_block(record.step, pauses=pauses)
            record.train_seconds += self._tick()
            record.rehearsed_rows = max(record.rehearsed_rows, stage.updater.hooks.most_rehearsed)
            if (self._steps - record.step) // BLOCK % blocks_per_point == 0:
                point = {"updates": self.updates, "task": task.index, "losses": stage.losses()}
                record.losses.append(point)
                self._log(point)
                self._note_peak(stage)
            if (
                self._stop.pending()
                or self._clock - self._saved_at >= self._cadence.checkpoint_seconds
            ):
                self._save(stage.state())
                self._stop.obey()
        return stage

    def _end_task(self, stage: Stage) -> None:
        record, training, task = self.record, self._training, stage.task
        self._note_peak(stage)  # A run that adopts its first task has not measured it yet.
        stage.end()
        record.train_seconds += self._tick()
        record.parameters = sum(group.network.weights.numel() for group in stage.updater.groups)
        record.memory_bytes = max(record.memory_bytes, training.audit_memory(task.index))
        record.peak_bytes = max(record.peak_bytes, record.memory_bytes)
        keeper = keeper_of(training.strategy)
        if keeper is not None and not task.is_last and vars(keeper).get("memory"):
            kept = keeper.memory.newest().observations
            save_kept_states(self._files.kept / f"{task.index}.npz", task.data.observations, kept)
        if (model := stage.feed.model) is not None:
            earlier = record.model_errors[-1] if record.model_errors else []
            record.model_errors.append(self._model_scores.after(task.index, model, earlier))
        record.task, record.step = task.index + 1, 0
        self._observer.advanced(task.index, self.updates)
        self._score_row(trained=task.index)
        self._save()

    def _note_peak(self, stage: Stage) -> None:
        self.record.peak_bytes = max(self.record.peak_bytes, self._training.held_bytes(stage))

    def _evaluate(
        self, policies: list[Learner[Any]], trained: int | None, updates: int, episodes: int
    ) -> list[float | None]:
        returns = self._scorer.mean_returns(policies, episodes)
        scores = [task.score(r) for task, r in zip(self._training.sequence, returns, strict=True)]
        point: dict[str, Any] = {"updates": updates, "task": trained, "episodes": episodes}
        point |= {"returns": returns, "scores": scores}
        self.record.curves.append(point)
        if self._for_others:
            self.record.snapshots += self._saved_policies([self._training.learner])
        self._observer.evaluated(point)
        self._log(point)
        self._tick()
        return returns

    def _score_row(self, trained: int | None) -> None:
        policies = self._training.policies()
        row = self._evaluate(policies, trained, self.updates, self._cadence.eval_episodes)
        self.record.returns.append(row)
        self.record.policies.append(self._saved_policies(policies))

    def _saved_policies(self, policies: list[Learner[Any]]) -> list[str]:
        folder, scaler = self._files.policies, self._training.scaler
        names = {policy: save_policy(folder, policy, scaler) for policy in dict.fromkeys(policies)}
        return [names[policy] for policy in policies]

    def _save(self, within_task: dict[str, Tensor] | None = None) -> None:
        self._tick()
        content = {"owner": self._files.owner, "record": vars(self.record)}
        self._training.checkpointer.save(self._files.checkpoint, within_task or {}, content)
        self._tick()
        self._saved_at = self._clock

    def _tick(self) -> float:
        """Add the time since the last tick to the total, and return it."""
        before, self._clock = self._clock, time.monotonic()
        self.record.total_seconds += self._clock - before
        return self._clock - before


def _of_another_run(checkpoint: Path) -> DamagedFileError:
    return DamagedFileError(
        f"{checkpoint} belongs to another run. Put this run's own back, or remove the file to "
        "start again."
    )

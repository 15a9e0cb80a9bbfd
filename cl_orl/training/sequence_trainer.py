"""A whole run: a stage per task, with evaluations and checkpoints along the way."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.errors import DamagedFileError
from cl_orl.settings import EvalSchedule
from cl_orl.strategies.base.capabilities import overrides
from cl_orl.strategies.base.stack import keeper_of, parts_of
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.agent import Agent
from cl_orl.training.capture.repeater import warn_of_eager_updates
from cl_orl.training.checkpoint.migration import has_weights
from cl_orl.training.checkpoint.policy_files import write_policy_files
from cl_orl.training.checkpoint.tensor_files import Saved, is_intact, readable
from cl_orl.training.dynamics.scores import ModelScores
from cl_orl.training.history import History
from cl_orl.training.interrupts import StopRequests, deferred_signals
from cl_orl.training.kept_states import save_kept_states
from cl_orl.training.task_trainer import BLOCK, TaskTrainer

if TYPE_CHECKING:
    from cl_orl.evaluation.action_errors import HeldOutScorer
    from cl_orl.evaluation.scorer import Scorer

log = logging.getLogger(__name__)

T = TypeVar("T")
_LOSS_POINTS = 30
"""About how many times in a task its losses are logged."""


class Files(NamedTuple):
    """Where a run stores its checkpoint, its policies and the states that its strategy kept."""

    checkpoint: Path
    policies: Path
    kept: Path
    owner: str
    """A hash of the run's identity. Its checkpoints have it, so that no other run takes them."""


class SequenceTrainer:
    """Train and evaluate on each task in turn, from the checkpoint in `files` if there is one.

    Args:
        scorer: Gives the policies' mean returns and success rates, or their held-out errors.
        stop: Says when to save and stop. Its observer is told of the progress.
        started: The value of `time.monotonic()` when the command began.
    """

    def __init__(
        self,
        agent: Agent,
        scorer: "Scorer | HeldOutScorer",
        stop: StopRequests,
        files: Files,
        schedule: EvalSchedule,
        started: float,
    ) -> None:
        self._agent, self._scorer, self._observer = agent, scorer, stop.observer
        self._files, self._schedule, points = files, schedule, schedule.eval_points
        self._steps, first = agent.tasks.updates_per_task, agent.learner.model_updates
        spread = {first + (self._steps - first) * point // points for point in range(1, points)}
        last_offline = first + agent.tasks.budget.steps
        self._during = (spread | {last_offline}) - {first, self._steps}
        self._model_scores = ModelScores(agent)
        self._stop = stop
        self._clock = self._saved_at = started
        self._log: Callable[[dict[str, Any]], None] = lambda point: None
        self._for_others, initial = False, agent.held_bytes()
        self.history = History(peak_bytes=initial, initial_bytes=initial)
        self._within_task: dict[str, Tensor] = {}
        if files.checkpoint.exists():
            self._resume()

    @property
    def updates(self) -> int:
        return self.history.task * self._steps + self.history.step

    @property
    def all_updates(self) -> int:
        return len(self._agent.tasks.sequence) * self._steps

    def run(self, log: Callable[[dict[str, Any]], None]) -> History:
        """`log` gets every point of the record's `losses` and `curves`, from the first."""
        self._log = log
        for point in sorted(self.history.losses + self.history.curves, key=itemgetter("updates")):
            log(point)
        with deferred_signals() as self._stop.signals:
            self._begin()
            while self.history.task < len(self._agent.tasks.sequence):
                self._end_task(self._learn_task())
            self._stop.obey()
        return self.history

    def run_for_others(self) -> None:
        """Leave a checkpoint from just before the first task's `end_task`, for `adopt`."""
        self._for_others = True
        with deferred_signals() as self._stop.signals:
            self._begin()
            within_task = self._learn_task().state()
            # Runs whose `end_task` leaves the policies as they are need not play them again.
            scalers = self._agent.tasks.scaling.scalers(0)
            self._scorer.means(self._policies(0), scalers, self._schedule.eval_episodes)
            self.history.known_returns = self._scorer.known
            self._save(within_task)

    def adopt(self, shared: Files, *, with_strategy: bool) -> None:
        """Start from the checkpoint of `run_for_others`, as if this run had got there itself."""
        agent = self._agent
        untrained, initial = self._saved_policies(self._policies(None)), self.history.initial_bytes
        if not with_strategy:
            agent.trainer(0)  # For its `begin_task`.
        self._load(shared, partial(agent.checkpointer.adopt, with_strategy=with_strategy))
        history = self.history
        self._scorer.known, history.known_returns = history.known_returns, {}
        history.policies = [untrained]
        history.peak_bytes += initial - history.initial_bytes
        history.initial_bytes = initial
        changes_policies = any(
            overrides(part, hook)
            for part in parts_of(agent.strategy)
            for hook in ("policy", "adapters")
        )
        if not with_strategy and changes_policies:
            points, history.curves = history.curves, []
            for point, name in zip(points, history.snapshots, strict=True):
                then = agent.policy_files.load(shared.policies / name, 0)
                assert isinstance(then, LearnerPolicy)
                policies = self._policies(point["task"], then.learner, mid_task=True)
                self._evaluate(policies, point["task"], point["updates"], point["episodes"])
            history.returns = [history.curves[0]["returns"]]
        history.snapshots = []

    def _resume(self) -> None:
        """Go on from the checkpoint, and write those of its policies again that it still has."""
        files, agent = self._files, self._agent
        names, at_hand = agent.policy_files.described(_present(self._policies(None)))
        untrained = agent.learner.snapshot()
        has_owner, history = self._load(files, agent.checkpointer.load), self.history
        first = history.policies[0][0] or ""
        if not (has_owner or first in names[:1] or has_weights(files.policies / first, untrained)):
            raise _of_another_run(files.checkpoint)
        if history.step == 0 and history.task > 0:
            at_hand |= agent.policy_files.described(_present(self._policies(history.task - 1)))[1]
        named = {name for row in history.policies for name in _present(row)}
        write_policy_files(files.policies, {name: at_hand[name] for name in named & at_hand.keys()})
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
            if simulators := self._agent.tasks.simulators:
                simulators.restore(self._within_task)
            saved = content["record"]  # An older checkpoint has no peak.
            self.history = History(**{"peak_bytes": saved["memory_bytes"], **saved})
        return "owner" in content

    def _begin(self) -> None:
        self._observer.advanced(self.history.task, self.updates)
        if not self.history.returns:
            self._score_row(trained=None)
            self._save()

    def _learn_task(self) -> TaskTrainer:
        self._stop.obey()
        history, agent = self.history, self._agent
        trainer = agent.trainer(history.task, begun=history.step > 0)
        task = trainer.task
        if history.step > 0:
            with readable(self._files.checkpoint):
                trainer.restore(self._within_task)
            self._within_task.clear()
        else:
            self._note_peak(trainer)
        if task.index == 0 and not trainer.is_capturable:
            warn_of_eager_updates(agent.learner.layout.device)
        blocks_per_point = math.ceil(self._steps / BLOCK / _LOSS_POINTS)

        def evaluate(count: int) -> None:
            trainer.check_finite()
            history.train_seconds += self._tick()
            updates = task.index * self._steps + count
            policies = self._policies(task.index, mid_task=True)
            self._evaluate(policies, task.index, updates, self._schedule.curve_episodes)

        pauses = {count: partial(evaluate, count) for count in self._during}
        while history.step < self._steps:
            phases = trainer.updater.phases.items()
            phase = next((name for name, span in phases if history.step in span), "")
            self._observer.advanced(history.task, self.updates, phase)
            history.step = trainer.train_block(history.step, pauses=pauses)
            history.train_seconds += self._tick()
            history.rehearsed_rows = max(
                history.rehearsed_rows, trainer.updater.hooks.most_rehearsed
            )
            if (self._steps - history.step) // BLOCK % blocks_per_point == 0:
                point = {"updates": self.updates, "task": task.index, "losses": trainer.losses()}
                point["diagnostics"] = trainer.diagnostics()
                history.losses.append(point)
                self._log(point)
                self._note_peak(trainer)
            if (
                self._stop.pending()
                or self._clock - self._saved_at >= self._schedule.checkpoint_seconds
            ):
                self._save(trainer.state())
                self._stop.obey()
        return trainer

    def _end_task(self, trainer: TaskTrainer) -> None:
        self._note_peak(trainer)  # A run that adopts its first task has not measured it yet.
        trainer.end()
        history, agent, task = self.history, self._agent, trainer.task
        trainer.repeater.forget()  # It would keep the memory's former rows beside the new ones.
        history.train_seconds += self._tick()
        history.parameters = sum(group.network.weights.numel() for group in trainer.updater.trained)
        history.memory_bytes = max(history.memory_bytes, agent.audit_memory(task.index))
        history.peak_bytes = max(history.peak_bytes, history.memory_bytes)
        added = agent.checkpointer.measure().parameters
        history.added_parameters = max(history.added_parameters, added)
        keeper = keeper_of(agent.strategy)
        if keeper is not None and not task.is_last and vars(keeper).get("memory"):
            kept = keeper.memory.newest().observations
            save_kept_states(self._files.kept / f"{task.index}.npz", task.data.observations, kept)
        if (model := trainer.sampler.model) is not None:
            earlier = history.model_errors[-1] if history.model_errors else []
            history.model_errors.append(self._model_scores.after(task.index, model, earlier))
        history.task, history.step = task.index + 1, 0
        self._observer.advanced(task.index, self.updates)
        self._score_row(trained=task.index)
        self._save()

    def _note_peak(self, trainer: TaskTrainer) -> None:
        self.history.peak_bytes = max(self.history.peak_bytes, self._agent.held_bytes(trainer))

    def _policies(
        self, current: int | None, learner: Learner[Any] | None = None, *, mid_task: bool = False
    ) -> list[Policy | None]:
        """Each task's policy at this point of the sequence, or None if it is not to be scored."""
        count = len(self._agent.tasks.sequence)
        tasks = self._schedule.scored_tasks(count, current, mid_task=mid_task)
        policies = dict(zip(tasks, self._agent.policies(learner, tasks), strict=True))
        return [policies.get(task) for task in range(count)]

    def _evaluate(
        self, policies: list[Policy | None], trained: int | None, updates: int, episodes: int
    ) -> list[float | None]:
        scalers = self._agent.tasks.scaling.scalers(trained)
        means = self._scorer.means(policies, scalers, episodes)
        returns = [None if own is None else own.get("return") for own in means]
        scores = list(map(SequenceTask.score_of, self._agent.tasks.sequence, means))
        point: dict[str, Any] = {"updates": updates, "task": trained, "episodes": episodes}
        point |= {"returns": returns, "scores": scores}
        self.history.curves.append(point)
        if self._for_others:
            now = LearnerPolicy(self._agent.learner, 0)
            self.history.snapshots += self._agent.policy_files.save(self._files.policies, [now])
        self._observer.evaluated(point)
        self._log(point)
        self._tick()
        return returns

    def _score_row(self, trained: int | None) -> None:
        policies = self._policies(trained)
        row = self._evaluate(policies, trained, self.updates, self._schedule.eval_episodes)
        self.history.returns.append(row)
        self.history.policies.append(self._saved_policies(policies))

    def _saved_policies(self, policies: list[Policy | None]) -> list[str | None]:
        names = iter(self._agent.policy_files.save(self._files.policies, _present(policies)))
        return [None if policy is None else next(names) for policy in policies]

    def _save(self, within_task: dict[str, Tensor] | None = None) -> None:
        self._tick()
        content = {"owner": self._files.owner, "record": vars(self.history)}
        simulators = self._agent.tasks.simulators
        tensors = (within_task or {}) | (simulators.state() if simulators else {})
        self._agent.checkpointer.save(self._files.checkpoint, tensors, content)
        self._tick()
        self._saved_at = self._clock

    def _tick(self) -> float:
        """Add the time since the last tick to the total, and return it."""
        before, self._clock = self._clock, time.monotonic()
        self.history.total_seconds += self._clock - before
        return self._clock - before


def _present(row: Sequence[T | None]) -> list[T]:
    return [entry for entry in row if entry is not None]


def _of_another_run(checkpoint: Path) -> DamagedFileError:
    return DamagedFileError(
        f"{checkpoint} belongs to another run. Put this run's own back, or remove the file to "
        "start again."
    )

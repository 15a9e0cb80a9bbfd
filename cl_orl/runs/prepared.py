"""Carrying out one run, from checked options to its result.json."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cl_orl import __version__
from cl_orl.config.options import Options
from cl_orl.config.run_config import RunConfig, resolve
from cl_orl.errors import DivergedError, UsageError
from cl_orl.evaluation.evaluator import Evaluator, Scorer
from cl_orl.reporting.identity import as_first_released, digest, identity
from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.result import ModelErrors, Result, read_json
from cl_orl.resources import within_free_memory
from cl_orl.runs.command import command_of
from cl_orl.runs.folder import RUNS, Identity, RunFolder
from cl_orl.runs.logs import check_installed, open_logs
from cl_orl.runs.preflight import preflight
from cl_orl.runs.progress import Display
from cl_orl.runs.run_code import RunCode, fingerprints
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask, prepare
from cl_orl.training.capture.repeater import capturing
from cl_orl.training.devices import (
    choose_device,
    choose_precision,
    default_threads,
    full_precision,
    torch_threads,
)
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.history import History, earlier_machines
from cl_orl.training.interrupts import StopRequests
from cl_orl.training.sequence_trainer import EvalSchedule, Files, SequenceTrainer

log = logging.getLogger(__name__)


class PreparedRun:
    def __init__(
        self,
        options: Options,
        plan: Plan,
        sequence: list[SequenceTask] | None = None,
        *,
        lenient: bool = False,
        parent: Path = RUNS,
    ) -> None:
        """`sequence` is the plan's, if it has been prepared. `lenient` is as in `resolve`.

        Without `options.out`, the run's folder is one in `parent`.
        """
        self.settings: RunConfig = resolve(options, lenient=lenient)
        check_installed(self.settings.extras.logs)
        self.device = choose_device(options.device)
        self._precision = self.settings.precision(self.device)
        self.threads = options.threads or default_threads()
        self.sequence: list[SequenceTask] = sequence or prepare(plan)
        self.names = [task.name for task in self.sequence]
        self.config = {"dataset": plan.name, "tasks": self.names, **self.settings.config}
        self._command = command_of(plan, self.settings)
        self._out, self._parent = options.out and options.out.expanduser(), parent
        self._identify(RunCode.of(self.settings, self.sequence))

    def _identify(self, code: RunCode) -> None:
        """Find the run's identity and folder, which are cl-orl 0.1.0's if that has begun it."""
        self.code, self.identity = code, self.identity_with(code)
        earlier = as_first_released(self.identity, code.provenance)
        if earlier != self.identity and self._folder_of(earlier).identity() == earlier:
            self.identity = earlier
        self.folder = self._folder_of(self.identity)

    def _folder_of(self, identity: Identity) -> RunFolder:
        if self._out:
            return RunFolder(self._out)
        return RunFolder.default(identity["dataset"], identity, self._parent)

    def identity_with(self, code: RunCode) -> Identity:
        datasets = [task.provenance for task in self.sequence]
        return identity(self.config, datasets, code.plugins, code.provenance)

    def stand_in_for(self, planned: RunCode) -> None:
        """In a worker, take the hashes that the sweep made, if the source files are the same.

        Those made here would differ: a pickled class brings its globals as they are by now.
        """
        if planned.files != self.code.files:
            raise UsageError(
                "The worker has other code than the sweep began with: another version of cl-orl, "
                "or a file that has been edited since. Run the sweep again."
            )
        self._identify(planned)

    def go_on_as(self, stored: Identity, code: RunCode) -> None:
        """Continue the run that has this identity, and record this code in its result."""
        self.identity, self.code = stored, code

    def finish(self, display: Display, started: float) -> Path:
        """Do whatever is left to do, and return the run's folder."""
        if self.is_finished():
            log.info("This run is already finished.")
        else:
            self.preflight()
            self.complete(display, started)
        return self.folder.path

    def is_finished(self) -> bool:
        """Whether its result is there. One of cl-orl 0.1.0 has to pass today's rules too."""
        finished = self.folder.is_finished(self.identity)
        if finished and "command" not in read_json(self.folder.owner):
            with self._running_users_code():
                self.settings.start(self.sequence, self.device)
                preflight(self.settings, self.sequence, self.device)
        return finished

    def preflight(self) -> None:
        """Show any mistake that takes a learner and a strategy to see."""
        is_told = self.settings.extras.heads != "single" or self.config["replay"] == "independent"
        if not is_told and len(set(self.names)) > 1:
            log.warning(
                "With heads=single the policy is not told its task, so it cannot solve tasks "
                "that want different actions in the same state. heads=one_hot tells it."
            )
        if not self.folder.checkpoint.exists():
            with self._running_users_code():
                preflight(self.settings, self.sequence, self.device)

    def complete(
        self, display: Display, started: float, first_task: RunFolder | None = None
    ) -> None:
        """`first_task` is the folder of a `learn_first_task` that this run may start from."""
        folder = self.folder
        with self._trainer(display, started, self.identity) as trainer:
            if folder.is_finished(self.identity):
                return
            if first_task and first_task.first_task.exists() and not trainer.history.returns:
                own = self.settings.strategy.first_task == "own"
                shared = _files(first_task, None)._replace(checkpoint=first_task.first_task)
                trainer.adopt(shared, with_strategy=own)
            kinds = [kind for kind in self.settings.extras.logs if kind != "none"]
            with open_logs(kinds, folder.logs, self.config) as logs, self._shown(trainer, display):
                history = trainer.run(logs.write)
            self._result(history).write(folder.result)

    def learn_first_task(self, display: Display, started: float) -> None:
        """Train up to the first `end_task`, for other runs to start from."""
        with self._trainer(display, started, None) as trainer, self._shown(trainer, display):
            if not self.folder.first_task.exists():
                trainer.run_for_others()
                self.folder.checkpoint.replace(self.folder.first_task)

    @contextmanager
    def _trainer(
        self, display: Display, started: float, owner: Identity | None
    ) -> Iterator[SequenceTrainer]:
        extras, folder = self.settings.extras, self.folder
        envs, stop = [task.env for task in self.sequence], StopRequests(display)
        with self._running_users_code():
            for machine in earlier_machines(folder.checkpoint)[:1]:  # `auto` is decided once.
                name = machine.get("precision", "float32")
                self._precision = choose_precision(name, self.device, proven=False)
            agent = self.settings.start(
                self.sequence,
                self.device,
                fit_model=partial(fit_or_load, pause=stop.obey),
                precision=self._precision,
            )
            with folder.claimed(owner, self._command):
                evaluator = Evaluator(envs, agent.tasks.scaler, self.config["seed"], self.threads)
                points = {field.name: getattr(extras, field.name) for field in fields(EvalSchedule)}
                files, schedule = _files(folder, owner), EvalSchedule(**points)
                yield SequenceTrainer(agent, Scorer(evaluator), stop, files, schedule, started)

    @contextmanager
    def _running_users_code(self) -> Iterator[None]:
        try:
            with (
                within_free_memory(),
                torch_threads(self.threads),
                full_precision(),
                capturing(self.settings.extras.capture),
            ):
                yield
        finally:
            for fingerprint in fingerprints(self.settings.plugins, self.sequence):
                fingerprint.ignore_changes_by_a_run()

    @contextmanager
    def _shown(self, trainer: SequenceTrainer, display: Display) -> Iterator[None]:
        folder = self.folder
        if trainer.history.machines[-1:] != [machine := self._machine()]:
            trainer.history.machines.append(machine)
        verb = f"Resuming from update {trainer.updates:,}" if trainer.updates else "Training"
        log.info("%s on %s, in %s", verb, self.device, folder.path)
        folder.note_divergence(None)
        try:
            with display.bar(self.names, trainer.updates, trainer.all_updates):
                yield
        except DivergedError as error:
            name = self.names[min(trainer.history.task, len(self.names) - 1)]
            folder.note_divergence(f"{error}, while learning {name}")
            raise DivergedError(
                f"{error}, while learning {name}. The last good checkpoint is {folder.checkpoint}. "
                "Try a lower learning rate or retention weight."
            ) from None

    def _machine(self) -> dict[str, Any]:
        libraries = {name: version(name) for name in ("d3rlpy", "mujoco", "numpy")}
        libraries["torch"] = str(torch.__version__)  # Unlike its metadata, this names the build.
        on_gpu = self.device.type == "cuda"
        return {
            "device": str(self.device),
            "hardware": torch.cuda.get_device_name(self.device) if on_gpu else platform.machine(),
            "threads": self.threads,
            "precision": str(self._precision).removeprefix("torch."),
            "versions": {"cl_orl": __version__, "python": platform.python_version(), **libraries},
        }

    def _result(self, history: History) -> Result:
        scores = [
            [task.score(value) for task, value in zip(self.sequence, row, strict=True)]
            for row in history.returns
        ]
        return Result(
            config=self.config,
            provenance={
                "datasets": [task.provenance for task in self.sequence],
                "plugins": self.code.plugins,
                "code": self.code.provenance,
                **history.machines[-1],
                "resumed_from": history.machines[:-1],
            },
            tasks=self.names,
            returns=history.returns,
            scores=scores,
            curves=history.curves,
            metrics=metrics(scores),
            cost={
                "updates": history.curves[-1]["updates"],
                "train_seconds": round(history.train_seconds, 3),
                "total_seconds": round(history.total_seconds, 3),
                "parameters": history.parameters,
                "memory_bytes": history.memory_bytes,
                "peak_bytes": history.peak_bytes,
                "rehearsed_rows": history.rehearsed_rows,
            },
            policies=history.policies,
            dynamics=_dynamics(history.model_errors),
        )


def _files(folder: RunFolder, owner: Identity | None) -> Files:
    """A shared first task has no identity, but its folder is named after all that decides it."""
    name = digest(owner) if owner else folder.path.name
    return Files(folder.checkpoint, folder.policies, folder.kept, name)


def _dynamics(rows: list[list[list[float]]]) -> ModelErrors | None:
    if not rows:
        return None
    return ModelErrors(
        holdout_error=[[own for own, _ in row] + [None] * (len(rows) - len(row)) for row in rows],
        no_change_error=[baseline for _, baseline in rows[-1]],
    )

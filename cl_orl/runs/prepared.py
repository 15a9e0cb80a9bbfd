"""Carrying out one run, from its preflight check to its result.json."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cl_orl import __version__
from cl_orl.errors import DivergedError
from cl_orl.evaluation.action_errors import HeldOutScorer
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.evaluation.scorer import Scorer
from cl_orl.reporting.identity import digest
from cl_orl.resources import within_free_memory
from cl_orl.runs.command import command_of
from cl_orl.runs.folder import Identity, RunFolder
from cl_orl.runs.identified import IdentifiedRun
from cl_orl.runs.logs import open_logs
from cl_orl.runs.preflight import preflight
from cl_orl.runs.progress import Display
from cl_orl.runs.results import result_of
from cl_orl.runs.run_code import fingerprints
from cl_orl.training.capture.repeater import capturing
from cl_orl.training.devices import (
    choose_precision,
    cpu_threads,
    default_threads,
    full_precision,
)
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.history import earlier_machines
from cl_orl.training.interrupts import StopRequests
from cl_orl.training.sequence_trainer import Files, SequenceTrainer

log = logging.getLogger(__name__)


class PreparedRun:
    """Trains a run in its folder, from any checkpoint there, and writes its result.

    Args:
        run: What to train, and where.
        device: What to train on.
        threads: The CPU threads to use, or None for the machine's default.
    """

    def __init__(self, run: IdentifiedRun, device: torch.device, threads: int | None) -> None:
        self.run, self.device, self.threads = run, device, threads or default_threads()
        self._names = [task.name for task in run.sequence]
        self._precision = run.settings.precision(device)

    def finish(self, display: Display, started: float) -> Path:
        """Do whatever is left to do, and return the run's folder."""
        if self.is_finished():
            log.info("This run is already finished.")
        else:
            self.preflight()
            self.complete(display, started)
        return self.run.folder.path

    def is_finished(self) -> bool:
        """Whether its result is there."""
        return self.run.folder.is_finished(self.run.identity)

    def preflight(self) -> None:
        """Find the mistakes that show only once the learner and the strategy are running."""
        general = self.run.settings.general
        is_told = general.heads != "single" or general.replay == "independent"
        if not is_told and len(set(self._names)) > 1:
            log.warning(
                "With heads=single the policy is not told its task, so it cannot solve tasks "
                "that want different actions in the same state. heads=one_hot tells it."
            )
        if not self.run.folder.checkpoint.exists():
            with self._running_users_code():
                preflight(self.run.settings, self.run.sequence, self.device)

    def complete(
        self, display: Display, started: float, first_task: RunFolder | None = None
    ) -> None:
        """Train to the end, and write the result.

        `first_task` is the folder of a `learn_first_task` that this run may start from.
        """
        folder = self.run.folder
        with self._trainer(display, started, self.run.identity) as trainer:
            if folder.is_finished(self.run.identity):
                return
            if first_task and first_task.first_task.exists() and not trainer.history.returns:
                own = self.run.settings.strategy.first_task == "own"
                shared = _files(first_task, None)._replace(checkpoint=first_task.first_task)
                trainer.adopt(shared, with_strategy=own)
            kinds = [kind for kind in self.run.settings.general.logs if kind != "none"]
            with (
                open_logs(kinds, folder.logs, self.run.config) as logs,
                self._shown(trainer, display),
            ):
                history = trainer.run(logs.write)
            result_of(self.run, history).write(folder.result)

    def learn_first_task(self, display: Display, started: float) -> None:
        """Train up to the first `end_task`, for other runs to start from."""
        with self._trainer(display, started, None) as trainer, self._shown(trainer, display):
            if not self.run.folder.first_task.exists():
                trainer.run_for_others()
                self.run.folder.checkpoint.replace(self.run.folder.first_task)

    @contextmanager
    def _trainer(
        self, display: Display, started: float, owner: Identity | None
    ) -> Iterator[SequenceTrainer]:
        general, folder = self.run.settings.general, self.run.folder
        envs, stop = [task.env for task in self.run.sequence], StopRequests(display)
        with self._running_users_code():
            for machine in earlier_machines(folder.checkpoint)[:1]:  # `auto` is decided once.
                name = machine.get("precision", "float32")
                self._precision = choose_precision(name, self.device, proven=False)
            agent = self.run.settings.start(
                self.run.sequence,
                self.device,
                fit_model=partial(fit_or_load, pause=stop.obey),
                precision=self._precision,
            )
            with folder.claimed(owner, command_of(self.run.plan, self.run.settings)):
                layout, scalers = agent.learner.layout, agent.tasks.scaling.scalers(None)
                evaluator = Evaluator(envs, layout, scalers, general.seed, self.threads)
                offline = HeldOutScorer(self.run.sequence, layout) if general.held_out else None
                scorer, files = offline or Scorer(evaluator), _files(folder, owner)
                yield SequenceTrainer(agent, scorer, stop, files, general, started)

    @contextmanager
    def _running_users_code(self) -> Iterator[None]:
        try:
            with (
                within_free_memory(),
                cpu_threads(self.threads),
                full_precision(),
                capturing(self.run.settings.general.capture),
            ):
                yield
        finally:
            for fingerprint in fingerprints(self.run.settings.plugins, self.run.sequence):
                fingerprint.ignore_changes_by_a_run()

    @contextmanager
    def _shown(self, trainer: SequenceTrainer, display: Display) -> Iterator[None]:
        folder = self.run.folder
        if trainer.history.machines[-1:] != [machine := self._machine()]:
            trainer.history.machines.append(machine)
        verb = f"Resuming from update {trainer.updates:,}" if trainer.updates else "Training"
        log.info("%s on %s, in %s", verb, self.device, folder.path)
        folder.note_divergence(None)
        try:
            with display.bar(self._names, trainer.updates, trainer.all_updates):
                yield
        except DivergedError as error:
            name = self._names[min(trainer.history.task, len(self._names) - 1)]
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


def _files(folder: RunFolder, owner: Identity | None) -> Files:
    """A shared first task has no identity, but its folder is named after all that decides it."""
    name = digest(owner) if owner else folder.path.name
    return Files(folder.checkpoint, folder.policies, folder.kept, name)

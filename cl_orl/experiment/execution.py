"""Carrying out one run, from checked options to its result.json."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cl_orl import __version__
from cl_orl.engine.chain import Cadence, Chain, Files
from cl_orl.engine.evaluation import Evaluator
from cl_orl.engine.placement import choose_device, default_threads, full_precision, torch_threads
from cl_orl.engine.record import Record
from cl_orl.errors import DivergedError
from cl_orl.experiment.folder import Identity, RunFolder
from cl_orl.experiment.logs import open_logs
from cl_orl.experiment.options import Options
from cl_orl.experiment.progress import Display
from cl_orl.experiment.settings import Settings, resolve
from cl_orl.experiment.trial import try_plugins
from cl_orl.reporting.identity import identity
from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.result import ModelErrors, Result
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask, prepare

log = logging.getLogger(__name__)


class Execution:
    def __init__(
        self,
        options: Options,
        plan: Plan,
        sequence: list[SequenceTask] | None = None,
        *,
        lenient: bool = False,
    ) -> None:
        """`sequence` is the plan's, if it has been prepared. `lenient` is as in `resolve`."""
        self.settings: Settings = resolve(options, lenient=lenient)
        self.device = choose_device(options.device)
        self.threads = options.threads or default_threads()
        self.sequence: list[SequenceTask] = sequence or prepare(plan)
        self.names = [task.name for task in self.sequence]
        self.config = {"dataset": plan.name, "tasks": self.names, **self.settings.config}
        hashes = {option: plugin.fingerprint() for option, plugin in self.settings.plugins.items()}
        self.code_hashes = {option: value for option, value in hashes.items() if value}
        self.folder = (
            RunFolder(options.out.expanduser())
            if options.out
            else RunFolder.default(plan.name, self.identity)
        )

    @property
    def identity(self) -> Identity:
        return identity(self.config, [task.provenance for task in self.sequence], self.code_hashes)

    def finish(self, display: Display, started: float) -> Path:
        """Do whatever is left to do, and return the run's folder."""
        if self.folder.is_finished(self.identity):
            log.info("This run is already finished.")
        else:
            self.try_out()
            self.complete(display, started)
        return self.folder.path

    def try_out(self) -> None:
        """Show any mistake that takes a learner and a strategy to see."""
        if self.settings.extras.heads == "single" and len(set(self.names)) > 1:
            log.warning(
                "With heads=single the policy is not told its task, so it cannot solve tasks "
                "that want different actions in the same state. heads=one_hot tells it."
            )
        if not self.folder.checkpoint.exists():
            with torch_threads(self.threads), full_precision():
                try_plugins(self.settings, self.sequence, self.device)

    def complete(
        self, display: Display, started: float, first_task: RunFolder | None = None
    ) -> None:
        """`first_task` is the folder of a `learn_first_task` that this run may start from."""
        folder = self.folder
        with self._chain(display, started, self.identity) as chain:
            if folder.is_finished(self.identity):
                return
            if first_task and first_task.first_task.exists() and not chain.record.returns:
                own = self.settings.strategy.first_task == "own"
                chain.adopt(first_task.first_task, first_task.policies, with_strategy=own)
            kinds = [kind for kind in self.settings.extras.logs if kind != "none"]
            with open_logs(kinds, folder.logs, self.config) as logs, self._shown(chain, display):
                record = chain.run(logs.write)
            self._result(record).write(folder.result)

    def learn_first_task(self, display: Display, started: float) -> None:
        """Train up to the first `end_task`, for other runs to start from."""
        with self._chain(display, started, None) as chain, self._shown(chain, display):
            if not self.folder.first_task.exists():
                chain.run_for_others()
                self.folder.checkpoint.replace(self.folder.first_task)

    @contextmanager
    def _chain(self, display: Display, started: float, owner: Identity | None) -> Iterator[Chain]:
        extras, folder = self.settings.extras, self.folder
        envs = [task.env for task in self.sequence]
        with torch_threads(self.threads), full_precision():
            training = self.settings.start(self.sequence, self.device)
            with folder.claimed(owner):
                yield Chain(
                    training,
                    Evaluator(envs, training.scaler, self.config["seed"], self.threads),
                    display,
                    Files(folder.checkpoint, folder.policies, folder.kept),
                    Cadence(
                        **{field.name: getattr(extras, field.name) for field in fields(Cadence)}
                    ),
                    started,
                )

    @contextmanager
    def _shown(self, chain: Chain, display: Display) -> Iterator[None]:
        folder = self.folder
        if chain.record.machines[-1:] != [machine := self._machine()]:
            chain.record.machines.append(machine)
        verb = f"Resuming from update {chain.updates:,}" if chain.updates else "Training"
        log.info("%s on %s, in %s", verb, self.device, folder.path)
        try:
            with display.bar(self.names, chain.updates, chain.all_updates):
                yield
        except DivergedError as error:
            name = self.names[min(chain.record.task, len(self.names) - 1)]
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
            "precision": str(self.settings.precision(self.device)).removeprefix("torch."),
            "versions": {"cl_orl": __version__, "python": platform.python_version(), **libraries},
        }

    def _result(self, record: Record) -> Result:
        scores = [
            [task.score(value) for task, value in zip(self.sequence, row, strict=True)]
            for row in record.returns
        ]
        return Result(
            config=self.config,
            provenance={
                "datasets": [task.provenance for task in self.sequence],
                "plugins": self.code_hashes,
                **record.machines[-1],
                "resumed_from": record.machines[:-1],
            },
            tasks=self.names,
            returns=record.returns,
            scores=scores,
            curves=record.curves,
            metrics=metrics(scores),
            cost={
                "updates": record.curves[-1]["updates"],
                "train_seconds": round(record.train_seconds, 3),
                "total_seconds": round(record.total_seconds, 3),
                "parameters": record.parameters,
                "memory_bytes": record.memory_bytes,
                "peak_bytes": record.peak_bytes,
            },
            policies=record.policies,
            dynamics=_dynamics(record.model_errors),
        )


def _dynamics(rows: list[list[list[float]]]) -> ModelErrors | None:
    if not rows:
        return None
    return ModelErrors(
        holdout_error=[[own for own, _ in row] + [None] * (len(rows) - len(row)) for row in rows],
        no_change_error=[baseline for _, baseline in rows[-1]],
    )

"""Which run a command asks for: its settings, data and code, and so its identity and folder."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cl_orl.config.options import Options
from cl_orl.config.run_config import RunConfig, resolve
from cl_orl.errors import UsageError
from cl_orl.reporting.identity import identity
from cl_orl.runs.folder import RUNS, Identity, RunFolder
from cl_orl.runs.logs import check_installed
from cl_orl.runs.run_code import RunCode
from cl_orl.settings import HELD_OUT_WITHOUT_SIMULATORS
from cl_orl.tasks.held_out import NothingToScoreError, holding_out
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask, prepare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IdentifiedRun:
    """Everything that decides a run's numbers, and where they are stored. `identify` makes one."""

    settings: RunConfig
    plan: Plan
    sequence: list[SequenceTask]
    code: RunCode
    identity: Identity
    folder: RunFolder

    @property
    def config(self) -> dict[str, Any]:
        """Its result's `config`: the names of the sequence and the tasks, and every setting."""
        return _config(self.settings, self.plan, self.sequence)

    def identity_with(self, code: RunCode) -> Identity:
        """The identity that the same settings and data have under this code."""
        return _identity(self.config, self.sequence, code)


def identify(
    options: Options,
    plan: Plan,
    sequence: list[SequenceTask] | None = None,
    *,
    lenient: bool = False,
    stored: bool = False,
    parent: Path = RUNS,
    planned_code: RunCode | None = None,
) -> IdentifiedRun:
    """Resolve a run's settings, get its data, and find its identity and its folder.

    Args:
        sequence: The plan's tasks, if they have been prepared already.
        lenient: As in `resolve`.
        stored: As in `resolve`.
        parent: Where the run's folder goes, unless `options.out` names it.
        planned_code: In a sweep's worker, the hashes that the sweep made. Those made here would
            differ, since a pickled class brings its globals as they are by now.
    """
    settings = resolve(options, plan, lenient=lenient, stored=stored)
    check_installed(settings.general.logs)
    sequence = sequence or prepare(plan)
    if share := settings.general.held_out:
        sequence = [holding_out(task, share) for task in sequence]
    elif not (stored or "held_out" in options.set or any(task.env for task in sequence)):
        try:
            sequence = [holding_out(task, HELD_OUT_WITHOUT_SIMULATORS) for task in sequence]
        except NothingToScoreError as error:
            log.warning("%s This run has no scores.", error)
        else:
            general = settings.general.model_copy(update={"held_out": HELD_OUT_WITHOUT_SIMULATORS})
            settings = replace(settings, general=general)
    code = RunCode.of(settings, sequence)
    if planned_code and planned_code.files != code.files:
        raise UsageError(
            "The worker has other code than the sweep began with: another version of cl-orl, "
            "or a file that has been edited since. Run the sweep again."
        )
    code = planned_code or code
    own = _identity(_config(settings, plan, sequence), sequence, code)
    folder = (
        RunFolder(options.out.expanduser())
        if options.out
        else RunFolder.default(plan.name, own, parent)
    )
    return IdentifiedRun(settings, plan, sequence, code, own, folder)


def _config(settings: RunConfig, plan: Plan, sequence: list[SequenceTask]) -> dict[str, Any]:
    return {"dataset": plan.name, "tasks": [task.name for task in sequence], **settings.config}


def _identity(config: dict[str, Any], sequence: list[SequenceTask], code: RunCode) -> Identity:
    datasets = [task.provenance for task in sequence]
    return identity(config, datasets, code.plugins, code.provenance)

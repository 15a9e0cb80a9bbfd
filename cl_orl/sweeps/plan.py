"""A sweep's jobs: each distinct run once, and each first task that runs can share."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from cl_orl import __version__
from cl_orl.config.names import TYPE
from cl_orl.config.options import Options
from cl_orl.config.run_config import RunConfig, check_keys, set_defaults
from cl_orl.errors import UsageError, unknown_name
from cl_orl.reporting.identity import digest
from cl_orl.runs.folder import RunFolder
from cl_orl.runs.identified import identify
from cl_orl.runs.prepared import PreparedRun
from cl_orl.settings import ROLES, MainSettings, option_of, role_of
from cl_orl.sweeps.first_tasks import is_learned
from cl_orl.sweeps.grid import MOST_RUNS, Cell, check_size, combinations
from cl_orl.sweeps.jobs import Job
from cl_orl.sweeps.orders import task_key
from cl_orl.sweeps.shipping import plugin_files
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask, prepare

log = logging.getLogger(__name__)

_FIRST_TASKS = ".first_tasks"
_LABELLED_OPTIONS = [
    key for key in MainSettings.model_fields if key not in ("algo", "replay", "preset", "seed")
]
"""The options that a job's label names only if they vary."""


@dataclass(frozen=True)
class SweepPlan:
    """The runs that are finished, those still to make, and the first tasks that those share."""

    finished: list[Job]
    runs: list[Job]
    first_tasks: list[Job]
    folders: list[RunFolder]
    """The folder of each run that was asked for, in that order."""


def plan_sweep(cells: Sequence[Cell], out: Path, *, reference: bool) -> SweepPlan:
    """Plan the jobs of these cells. Every mistake in the options shows here, before training."""
    return Planner(out).plan(runs_of(cells, reference=reference))


def runs_of(cells: Sequence[Cell], *, reference: bool) -> list[tuple[Plan, Options]]:
    """The sequence and the options of each run of these cells. Some may be the same run."""
    wanted = list(islice(_runs(cells, reference), MOST_RUNS + 1))
    check_size(len(wanted))
    return wanted


def _runs(cells: Sequence[Cell], reference: bool) -> Iterator[tuple[Plan, Options]]:
    """The options of each run. A `--set` key goes to the runs that have it, and some run must."""
    known: dict[str, Any] = {}
    for cell in cells:
        variants = [cell.options]
        if reference and len(cell.plan.entries) > 1:
            variants.append(cell.options.model_copy(update={"replay": "independent"}))
        for options in variants:
            check_keys(options.set)
            for chosen in _choices(options, known):
                yield cell.plan, options.model_copy(update={"set": chosen})
    # A key with capitals that a user's class has is in lower case in the built-ins' cells.
    used = {key.lower() for cell in cells for key in cell.options.set if key in known}
    for key in {key for cell in cells for key in cell.options.set} - known.keys() - used:
        if needs_online(key) and not any(cell.options.online for cell in cells):
            raise UsageError(f"{key} goes with --online N, which is missing.")
        raise unknown_name("setting", key, known)


def needs_online(key: str) -> bool:
    """Whether only runs with `--online` have this setting."""
    return key.startswith(("online_", "algo.online."))


def _choices(options: Options, known: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each combination of the values of a cell's keys. The keys that it has are added to `known`.

    Types are chosen first, since one such as an encoder's decides which other keys a run has.
    """
    types = [key for key in options.set if option_of(key) == "algo" and key.endswith(TYPE)]
    others = {key: values for key, values in options.set.items() if key not in types}
    for kinds in combinations(options.set, dict.fromkeys(types)):
        defaults = set_defaults(options.model_copy(update={"set": kinds}))
        defaults = {k: x for k, x in defaults.items() if options.online or not needs_online(k)}
        known |= defaults
        own = {key: kind for key, kind in kinds.items() if key in defaults}
        yield from (own | values for values in combinations(others, defaults))


def _warn_of_ignored(asked: Sequence[Options], runs: list[RunConfig]) -> None:
    for key in sorted({key for options in asked for key in _given(options)}):
        if all(run.config.get(key, True) is None for run in runs) and key in ROLES:
            log.warning("No run of this sweep uses %s, which is ignored.", key)


def _varied(runs: list[Options]) -> list[str]:
    """The settings that were given several values, by which labels tell runs apart."""
    values = defaultdict[str, set[str]](set)
    for options in runs:
        given = {key: getattr(options, key) for key in _LABELLED_OPTIONS} | dict(options.set)
        for key, value in given.items():
            values[key].add(repr(value))
    return [key for key, seen in values.items() if len(seen) > 1]


def _orders(plans: Sequence[Plan]) -> dict[str, int]:
    """By `_sequence_key`, the number of each order, for the sequences that have several."""
    keys = defaultdict[str, dict[str, None]](dict)
    for plan in {id(plan): plan for plan in plans}.values():
        keys[plan.name][_sequence_key(plan)] = None
    return {key: n for own in keys.values() if len(own) > 1 for n, key in enumerate(own, 1)}


def _sequence_key(plan: Plan) -> str:
    return repr((replace(plan, entries=[]), [*map(task_key, plan.entries)]))


def _given(options: Options) -> list[str]:
    return [*(key for key, value in options if value is not None), *options.set]


class Planner:
    """Turns runs into jobs whose folders are in `out`. It prepares each sequence only once."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._varied: list[str] = []
        self._orders: dict[str, int] = {}
        self._sequences: dict[str, list[SequenceTask]] = {}
        self._updates: dict[str, int] = {}

    def plan(self, wanted: Sequence[tuple[Plan, Options]]) -> SweepPlan:
        """The jobs that make these runs."""
        asked = [options for _, options in wanted]
        self._varied, self._orders = _varied(asked), _orders([plan for plan, _ in wanted])
        folders = []
        jobs: dict[Path, tuple[Job, PreparedRun]] = {}
        for plan, options in wanted:
            prepared = self.prepared(plan, options)
            job = self._job(plan, options, prepared)
            folders.append(job.folder)
            jobs.setdefault(job.folder.path, (job, prepared))
        _warn_of_ignored(asked, [prepared.run.settings for _, prepared in jobs.values()])
        finished = [job for job, _ in jobs.values() if job.updates == 0]
        for job in finished:
            del jobs[job.folder.path]

        runs, first_tasks = [], []
        sharers: defaultdict[str | None, list[Job]] = defaultdict(list)
        for job, prepared in jobs.values():
            key = None if job.folder.checkpoint.exists() else _first_task_key(job, prepared)
            sharers[key].append(job)
        for key, group in sharers.items():
            folder = RunFolder(self._out / _FIRST_TASKS / str(key))
            if key is None or (len(group) == 1 and not folder.path.exists()):
                runs += group
                continue
            first = self._first_task(*jobs[group[0].folder.path], folder)
            first_tasks += [] if is_learned(folder) else [first]
            runs += [replace(j, first_task=first, updates=j.updates - first.updates) for j in group]
        return SweepPlan(finished, runs, first_tasks, folders)

    def prepared(self, plan: Plan, options: Options) -> PreparedRun:
        """The run, prepared for the CPU: only a cluster's workers may have GPUs."""
        if (key := _sequence_key(plan)) not in self._sequences:
            self._sequences[key] = prepare(plan)
        run = identify(options, plan, self._sequences[key], lenient=True, parent=self._out)
        return PreparedRun(run, torch.device("cpu"), options.threads)

    def _job(self, plan: Plan, options: Options, prepared: PreparedRun) -> Job:
        config, identity = prepared.run.config, prepared.run.identity
        shown = [key for key in (*self._varied, "seed") if config.get(key) is not None]
        words = [plan.name, config["algo"], config["replay"], *(f"{k}={config[k]}" for k in shown)]
        if order := self._orders.get(_sequence_key(plan)):
            words.insert(-1, f"order={order}")
        folder = prepared.run.folder
        left = 0 if prepared.is_finished() else self.updates_per_task(prepared)
        return Job(
            " ".join(words),
            plan,
            options,
            identity,
            folder,
            left * len(prepared.run.sequence),
            prepared.run.code,
            plugin_files(options),
            shares_a_gpu=prepared.run.settings.can_share_a_process,
        )

    def _first_task(self, sharer: Job, prepared: PreparedRun, folder: RunFolder) -> Job:
        options = sharer.options
        if prepared.run.settings.strategy.first_task == "plain":
            options = options.model_copy(update={"replay": "none"})
        job = self._job(sharer.plan, options, self.prepared(sharer.plan, options))
        updates, label = self.updates_per_task(prepared), f"the first task of {job.label}"
        return replace(job, label=label, folder=folder, updates=updates, is_first_task=True)

    def updates_per_task(self, prepared: PreparedRun) -> int:
        """Count them by building the learner and the strategy, which shows their mistakes too."""
        if (key := digest(prepared.run.identity | {"seed": None})) not in self._updates:
            prepared.preflight()
            agent = prepared.run.settings.start(prepared.run.sequence, prepared.device)
            self._updates[key] = agent.tasks.updates_per_task
        return self._updates[key]


def _first_task_key(job: Job, prepared: PreparedRun) -> str | None:
    """What decides the numbers of this run's first task, if its strategy lets it be shared."""
    run = prepared.run
    promise = run.settings.strategy.first_task
    if promise is None:
        return None
    effects = ("always",) if promise == "plain" else ("always", "through hooks")
    deciding = {k: value for k, value in run.identity.items() if role_of(k).first_task in effects}
    arithmetic = [job.options.device, job.options.threads, __version__, torch.__version__]
    arithmetic.append(str(prepared.run.settings.precision(prepared.device)))
    return digest(deciding | {"arithmetic": arithmetic})[:24]

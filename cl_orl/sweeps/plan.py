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
from cl_orl.config.options import Extras, Options
from cl_orl.config.run_config import check_keys, resolve
from cl_orl.errors import unknown_name
from cl_orl.reporting.identity import digest
from cl_orl.runs.folder import Identity, RunFolder
from cl_orl.runs.prepared import PreparedRun
from cl_orl.sweeps.first_tasks import is_learned
from cl_orl.sweeps.grid import MOST_RUNS, Cell, check_size, combinations
from cl_orl.sweeps.jobs import Job
from cl_orl.sweeps.shipping import plugin_files
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask, prepare

log = logging.getLogger(__name__)

_FIRST_TASKS = ".first_tasks"
_MATTER_LATER = ("memory", "memory_total", "replay_batch", "replay_alpha", "n_begin_steps")


@dataclass(frozen=True)
class SweepPlan:
    finished: list[Job]
    runs: list[Job]
    first_tasks: list[Job]


def plan_sweep(cells: Sequence[Cell], out: Path, *, reference: bool) -> SweepPlan:
    """Every mistake in the options shows here, before any training."""
    wanted = list(islice(_runs(cells, reference), MOST_RUNS + 1))
    check_size(len(wanted))
    planner = _Planner(out, _varied([options for _, options in wanted]))
    jobs: dict[Path, tuple[Job, PreparedRun]] = {}
    for plan, options in wanted:
        prepared = planner.prepared(plan, options)
        job = planner.job(plan, options, prepared)
        jobs.setdefault(job.folder.path, (job, prepared))
    _warn_of_ignored(cells, [prepared.config for _, prepared in jobs.values()])
    finished = [job for job, _ in jobs.values() if job.updates == 0]
    for job in finished:
        del jobs[job.folder.path]

    runs, first_tasks = [], []
    sharers: defaultdict[str | None, list[Job]] = defaultdict(list)
    for job, prepared in jobs.values():
        key = None if job.folder.checkpoint.exists() else _first_task_key(job, prepared)
        sharers[key].append(job)
    for key, group in sharers.items():
        folder = RunFolder(out / _FIRST_TASKS / str(key))
        if key is None or (len(group) == 1 and not folder.path.exists()):
            runs += group
            continue
        first = planner.first_task(*jobs[group[0].folder.path], folder)
        first_tasks += [] if is_learned(folder) else [first]
        runs += [replace(j, first_task=first, updates=j.updates - first.updates) for j in group]
    return SweepPlan(finished, runs, first_tasks)


def _runs(cells: Sequence[Cell], reference: bool) -> Iterator[tuple[Plan, Options]]:
    """A key of `--set` applies to the runs that have it. Some run must."""
    known: dict[str, Any] = {}
    for cell in cells:
        variants = [cell.options]
        if reference and len(cell.plan.entries) > 1:
            variants.append(cell.options.model_copy(update={"replay": "independent"}))
        for options in variants:
            check_keys(options.set)
            for chosen in _choices(options, {}, known):
                yield cell.plan, options.model_copy(update={"set": chosen})
    # A key with capitals that a user's class has is in lower case in the built-ins' cells.
    used = {key.lower() for cell in cells for key in cell.options.set if key in known}
    for key in {key for cell in cells for key in cell.options.set} - known.keys() - used:
        raise unknown_name("setting", key, known)


def _choices(
    options: Options, chosen: dict[str, Any], known: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Each way to go on from `chosen`. A value, such as an encoder's type, may bring more keys."""
    left = {key: values for key, values in options.set.items() if key not in chosen}
    # A type's own keys, such as a scheduler's T_max, may have no default.
    brought = {k: v for k, v in left.items() if f"{k.rpartition('.')[0]}.type" in chosen}
    probe = chosen | next(combinations(brought, dict.fromkeys(brought)))
    usual = resolve(options.model_copy(update={"set": probe}), lenient=True).by_key
    for more in combinations(left, usual):
        if more and (left.keys() - more or any(key.endswith(".type") for key in more)):
            yield from _choices(options, chosen | more, known)
        else:
            known |= usual
            yield chosen | more


def _warn_of_ignored(cells: Sequence[Cell], configs: list[dict[str, Any]]) -> None:
    asked = {key for cell in cells for key in cell.options.set if key in Extras.model_fields}
    options = ("select", "memory", "memory_total")
    asked |= {key for key in options for cell in cells if getattr(cell.options, key)}
    for key in sorted(asked):
        if all(config.get(key, True) is None for config in configs):
            log.warning("No run of this sweep uses %s, which is ignored.", key)


def _varied(runs: list[Options]) -> list[str]:
    """The settings that were given several values, by which labels tell runs apart."""
    values = defaultdict[str, set[str]](set)
    for options in runs:
        given = {k: getattr(options, k) for k in ("select", "memory", "memory_total", "steps")}
        for key, value in (given | dict(options.set)).items():
            values[key].add(repr(value))
    return [key for key, seen in values.items() if len(seen) > 1]


class _Planner:
    def __init__(self, out: Path, varied: list[str]) -> None:
        self._out, self._varied = out, varied
        self._sequences: dict[str, list[SequenceTask]] = {}
        self._updates: dict[str, int] = {}

    def prepared(self, plan: Plan, options: Options) -> PreparedRun:
        """For the CPU, since a cluster's workers may have GPUs that this machine lacks."""
        # NumPy abbreviates long arrays, so data in memory is told apart by its address.
        in_memory = [id(e.data) for e in plan.entries if not isinstance(e.data, str | Path)]
        if (key := repr((plan, in_memory))) not in self._sequences:
            self._sequences[key] = prepare(plan)
        on_cpu = options.model_copy(update={"device": "cpu"})
        return PreparedRun(on_cpu, plan, self._sequences[key], lenient=True, parent=self._out)

    def job(self, plan: Plan, options: Options, prepared: PreparedRun) -> Job:
        config, identity = prepared.config, prepared.identity
        shown = [key for key in (*self._varied, "seed") if config.get(key) is not None]
        words = [plan.name, config["algo"], config["replay"], *(f"{k}={config[k]}" for k in shown)]
        folder = prepared.folder
        left = 0 if prepared.is_finished() else self.updates_per_task(prepared)
        return Job(
            " ".join(words),
            plan,
            options,
            identity,
            folder,
            left * len(prepared.sequence),
            prepared.code,
            plugin_files(options),
            shares_a_gpu=prepared.settings.can_share_a_process,
        )

    def first_task(self, sharer: Job, prepared: PreparedRun, folder: RunFolder) -> Job:
        options = sharer.options
        if prepared.settings.strategy.first_task == "plain":
            options = options.model_copy(update={"replay": "none"})
        job = self.job(sharer.plan, options, self.prepared(sharer.plan, options))
        updates, label = self.updates_per_task(prepared), f"the first task of {job.label}"
        return replace(job, label=label, folder=folder, updates=updates, is_first_task=True)

    def updates_per_task(self, prepared: PreparedRun) -> int:
        """To find this it builds the learner and the strategy, which shows their mistakes."""
        if (key := digest(prepared.identity | {"seed": None})) not in self._updates:
            prepared.preflight()
            agent = prepared.settings.start(prepared.sequence, prepared.device)
            self._updates[key] = agent.tasks.updates_per_task
        return self._updates[key]


def _first_task_key(job: Job, prepared: PreparedRun) -> str | None:
    """What decides the numbers of this run's first task, if its strategy lets it be shared."""
    promise = prepared.settings.strategy.first_task
    if promise is None:
        return None

    def matters(key: str) -> bool:
        weight = key.startswith("replay.") and key.endswith(".alpha")
        strategy_s = key.startswith("replay") and key != "replay_model"
        later = key in _MATTER_LATER or key.startswith("select") or weight
        return not (later or (strategy_s and promise == "plain"))

    deciding: Identity = {key: value for key, value in job.identity.items() if matters(key)}
    arithmetic = [job.options.device, job.options.threads, __version__, torch.__version__]
    arithmetic.append(str(prepared.settings.precision(prepared.device)))
    return digest(deciding | {"arithmetic": arithmetic})[:24]

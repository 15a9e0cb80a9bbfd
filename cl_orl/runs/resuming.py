"""`cl_orl.resume`: finishing a run under the settings that its folder records.

A folder may come from anyone, so nothing that it names is imported: the user names such code again.
"""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_orl.code.revisions import SUCCESS_IS_SCORED
from cl_orl.config.options import Options, task_numbers
from cl_orl.config.plugins import check_names
from cl_orl.config.registry import D3RLPY_PREFIX, LEARNERS, SELECTORS, STRATEGIES
from cl_orl.data.catalogue import d4rl_files, is_minari_id
from cl_orl.errors import UsageError
from cl_orl.reporting.identity import DATA_KEYS, as_first_released
from cl_orl.reporting.result import read_json
from cl_orl.runs.command import Command
from cl_orl.runs.folder import Identity, RunFolder, differences
from cl_orl.runs.load import Run, load_run
from cl_orl.runs.progress import Display
from cl_orl.settings import OMITTED_DEFAULTS, PRESETS, SET_DEFAULTS, MainSettings, option_of
from cl_orl.tasks.plan import Dataset, Plan, make_plan
from cl_orl.tasks.sequence_file import TaskEntry, built_in_sequences
from cl_orl.validation import checked

if TYPE_CHECKING:
    from cl_orl.runs.identified import IdentifiedRun
    from cl_orl.runs.run_code import RunCode

log = logging.getLogger(__name__)


def resume(
    folder: str | os.PathLike[str],
    *,
    algo: Any = None,
    replay: str | type | Sequence[str | type] | None = None,
    select: str | type | None = None,
    dataset: Dataset | None = None,
    tasks: Sequence[int] | str | None = None,
    source: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Run:
    """Finish a stopped run under the settings that it recorded, whatever the defaults are now.

    Most runs need only their folder, and a message asks for any more.

    Args:
        folder: The run's folder.
        algo: The learner or config, if it is your own.
        replay: The strategy, if it is your own. A list is a stack.
        select: The selector, if it is your own.
        dataset: The run's sequence, if the folder cannot describe it.
        tasks: The run's choice of tasks, with `dataset`.
        source: `generated` or `official`, with `dataset`.
        data_dir: The folder of the data files, if they have moved.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        threads: The number of CPU threads. The default is the run's own.
        progress: Whether to show progress and notices.
    """
    started, place = time.monotonic(), RunFolder(Path(folder).expanduser().absolute())
    if place.result.exists():
        return load_run(place.path, algo, replay=replay)
    if not place.owner.is_file():
        raise UsageError(f"{place.path} has no run.json. Name the folder of one stopped run.")
    stored = place.identity() or {}
    if missing := {*DATA_KEYS, "algo", "replay", "select", "memory", "steps", "seed"} - set(stored):
        raise UsageError(f"{place.owner} is damaged: it has no {min(missing)}. Restore it.")
    content = read_json(place.owner).get("command", {})
    command = checked(Command.model_validate, content, lambda key: f"In {place.owner}, {key}")
    names = _names(stored, {"algo": algo, "replay": replay, "select": select})
    check_names(**names)
    plan = _plan(stored, command, dataset, tasks, source, Path(data_dir) if data_dir else None)
    if int(str(stored.get("revision", 0)).partition("-")[0]) < SUCCESS_IS_SCORED:
        plan = replace(plan, entries=list(map(_scored_by_return, plan.entries)))

    import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
    from cl_orl.runs.identified import identify
    from cl_orl.runs.prepared import PreparedRun
    from cl_orl.training.devices import choose_device

    options = Options.check(
        **{key: stored[key] for key in MainSettings.model_fields if key in stored} | names,
        preset=command.preset or _likely_preset(stored),
        device=str(device),
        threads=_threads_so_far(place) if threads is None else threads,
        out=place.path,
        set=command.set | _settings(stored),
    )
    display = Display(visible=progress)
    with display.notices():
        chosen = choose_device(options.device)
        run = _as_stored(identify(options, plan, lenient=True, stored=True), stored)
        PreparedRun(run, chosen, options.threads).finish(display, started)
    return load_run(place.path, algo, replay=replay)


def _names(stored: Identity, given: dict[str, Any]) -> dict[str, Any]:
    """The learner, strategy and selector: those given, or else installed ones of their names."""
    names = {option: given[option] or stored[option] for option in given}
    parts = str(stored["replay"]).split("+")
    if not given["select"] and stored["select"] in parts:  # The strategy's own `select`.
        names["select"] = None
    is_d3rlpy = str(stored["algo"]).startswith(D3RLPY_PREFIX) and "algo code_sha256" not in stored
    installed = {
        "algo": is_d3rlpy or stored["algo"] in LEARNERS.entries,
        "replay": all(part in STRATEGIES.entries for part in parts),
        "select": names["select"] is None or stored["select"] in SELECTORS.entries,
    }
    if needed := [option for option in given if not (given[option] or installed[option])]:
        options = " ".join(f"--{option} {stored[option]}" for option in needed)
        raise UsageError(
            "This run needs code of yours, and cl-orl imports nothing that a run folder names. "
            f"Name it again, with its path: {options}"
        )
    return names


def _settings(stored: Identity) -> dict[str, Any]:
    """Every `--set` key. A general one that is None was not used."""
    recorded = {key: value for key, value in stored.items() if not key.endswith("_sha256")}
    return {
        key: value
        for key, value in (OMITTED_DEFAULTS | recorded).items()
        if option_of(key) or (key in SET_DEFAULTS and value is not None)
    }


def _likely_preset(stored: Identity) -> str:
    """Guess the preset, which cl-orl 0.1.0 did not record. It changes no recorded setting."""
    is_paper = any(stored.get(key) == value for key, value in PRESETS["paper"].items())
    return "paper" if is_paper else "quick"


def _plan(
    stored: Identity,
    command: Command,
    dataset: Dataset | None,
    tasks: Sequence[int] | str | None,
    source: str | None,
    data_dir: Path | None,
) -> Plan:
    name = stored["dataset"]
    if dataset is None and command.plan and not (tasks or source):
        plan = Plan(**dict(command.plan))
        if not any(entry.may_load_code for entry in plan.entries):
            return replace(plan, data_dir=data_dir or plan.data_dir)
    elif dataset is None and (name in {*built_in_sequences(), *d4rl_files()} or is_minari_id(name)):
        dataset = name
    if dataset is None:
        raise UsageError(
            f"This folder cannot say enough of the sequence {name}. Give it again, with --dataset."
        )
    plan = make_plan(dataset, task_numbers(tasks), source, data_dir)
    numbers = None if tasks else _task_numbers(plan, stored["tasks"])
    return plan if numbers is None else make_plan(dataset, numbers, source, data_dir)


def _scored_by_return(entry: TaskEntry) -> TaskEntry:
    return entry if entry.task else entry.model_copy(update={"score": "return"})


def _task_numbers(plan: Plan, names: list[str]) -> list[int] | None:
    """The `--tasks` that would give these names, as far as they tell. None if it needs none."""
    usual = [entry.name or entry.task or entry.env for entry in plan.entries]
    if usual == names or None in usual:
        return None
    families = {str(name).partition(":")[0] for name in usual + names}
    numbers = [name.partition(":")[2] for name in names]
    if len(families) == 1 and len(set(usual)) == len(usual) and all(map(str.isdecimal, numbers)):
        return list(map(int, numbers))
    return [usual.index(name) for name in names] if set(names) <= set(usual) else None


def _threads_so_far(folder: RunFolder) -> int | None:
    """The threads that the run has used. Another number of them would round differently."""
    from cl_orl.envs.rollouts import usable_cores
    from cl_orl.training.history import earlier_machines

    machines = earlier_machines(folder.checkpoint)
    return min(int(machines[-1]["threads"]), usable_cores()) if machines else None


def _as_stored(run: "IdentifiedRun", stored: Identity) -> "IdentifiedRun":
    """The run under the stored identity, which an earlier release may have made."""
    from cl_orl.runs.run_code import text_hash

    now, plugins = run.code, run.settings.plugins
    code = replace(now, revision=stored.get("revision", 0))
    # The first release knew any plug-in by its own text, and an environment by its id.
    texts = {option: text_hash(plugins[option]) for option in now.plugins}
    unverified = replace(code, plugins=texts, environments=[])

    def is_stored(code: "RunCode") -> bool:
        own = run.identity_with(code)
        forms = own, as_first_released(own, code.provenance)
        return any(stored == _without_newer_settings(form, stored) for form in forms)

    if not is_stored(code):
        if not is_stored(unverified):
            own = _without_newer_settings(run.identity_with(code), stored)
            raise UsageError(
                f"The run in {run.folder.path} cannot go on: "
                f"{differences(stored, own)}. Give its sequence with "
                "--dataset, --tasks, --source and --data-dir and its code as it was, or start anew."
            )
        log.warning("This run's folder cannot tell whether all of your code is as it was.")
        code = unverified
    if code.revision != now.revision:
        code = replace(code, revision=f"{code.revision}-{now.revision}")
        log.warning(
            "A release of cl-orl has changed such runs' numbers since this one began. It is "
            "finished with today's code, and is never reused or pooled as either release's."
        )
    return replace(run, identity=stored, code=code)


def _without_newer_settings(own: Identity, stored: Identity) -> Identity:
    """This identity, without settings that a learner or strategy has gained since the run began."""
    return {
        key: value
        for key, value in own.items()
        if key in stored or not option_of(key) or key.endswith("_sha256")
    }

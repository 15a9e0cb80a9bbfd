"""Finding the runs under some paths, each of them once."""

import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cl_orl.errors import UsageError
from cl_orl.reporting.identity import as_first_released
from cl_orl.reporting.result import DIVERGED, OWNER, RESULT
from cl_orl.reporting.runs import DivergedRun, ReportedRun, read_diverged, read_run
from cl_orl.reporting.tuning_runs import TUNING_MARK, TUNING_SEEDS

_MOST_NAMED = 10


def find_runs(paths: Sequence[Path]) -> tuple[list[ReportedRun], list[DivergedRun], list[str]]:
    """The finished runs, the diverged ones, and a sentence on each thing that was left out."""
    files: dict[str, Path] = {}
    problems: list[str] = []
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name too long)
            raise UsageError(f"There is no folder or file {path}. Check the path.")
        found = list(_search(path, set(), problems)) if path.is_dir() else [path]
        if not found:
            problems.append(_emptiness(path))
        for file in found:
            files.setdefault(os.path.realpath(file), file)

    finished: list[ReportedRun] = []
    diverged: list[DivergedRun] = []
    for _, file in sorted(files.items()):  # So that the order of `paths` changes nothing.
        try:
            if os.path.lexists(file):
                finished.append(read_run(file))
            elif (file.parent / DIVERGED).exists():
                diverged.append(read_diverged(file.parent))
                problems.append(_divergence(file.parent, diverged[-1]))
            else:
                problems.append(f"{file.parent} is unfinished. Continue it with `cl-orl resume`.")
        except UsageError as problem:
            problems.append(str(problem))
    if any(run.seed not in TUNING_SEEDS for run in finished):  # Trials never pool with others.
        if trials := sum(run.seed in TUNING_SEEDS for run in finished):
            problems.append(f"Runs of `cl-orl tune` ({trials:,}). Report on them by themselves.")
        finished = [run for run in finished if run.seed not in TUNING_SEEDS]
        diverged = [run for run in diverged if run.seed not in TUNING_SEEDS]
    runs: dict[Hashable, ReportedRun] = {}
    for run in _across_releases(finished):
        try:
            _add(run, runs)
        except UsageError as problem:
            problems.append(str(problem))
    problems = list(dict.fromkeys(problems))
    if not runs:
        more = [f"And {len(problems) - _MOST_NAMED} more."] if problems[_MOST_NAMED:] else []
        advice = f"Found no finished run. Name a folder with a {RESULT} in or below it."
        raise UsageError("\n  ".join([advice, *problems[:_MOST_NAMED], *more]))
    return list(runs.values()), diverged, problems


def _search(folder: Path, seen: set[tuple[int, int]], problems: list[str]) -> Iterator[Path]:
    """Where each run in or below a folder has its result, or will. Links are followed.

    The runs of `cl-orl tune` are found only if the search begins in their folder.
    """
    try:
        status = folder.stat()
        if (place := (status.st_dev, status.st_ino)) in seen:
            return
        seen.add(place)
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir() for entry in entries}
    except OSError as error:
        problems.append(f"Cannot read {folder}: {error.strerror}.")
        return
    if TUNING_MARK in is_folder and len(seen) > 1:
        return
    if RESULT in is_folder or OWNER in is_folder:
        yield folder / RESULT
    for name in sorted(is_folder):
        if is_folder[name] and not name.startswith("."):
            yield from _search(folder / name, seen, problems)


def _emptiness(folder: Path) -> str:
    if mark := next(folder.glob(f"*/**/{TUNING_MARK}"), None):
        return f"{folder} holds only trials of `cl-orl tune`. To see those, name {mark.parent}."
    return f"{folder} holds no run."


def _divergence(folder: Path, run: DivergedRun) -> str:
    method = "{algo} with {replay} on {dataset}".format_map(run.settings)
    return f"{folder} diverged ({method}, seed {run.seed}): {run.reason.rstrip('.')}."


def _across_releases(runs: list[ReportedRun]) -> list[ReportedRun]:
    """The runs, with those of cl-orl 0.1.0 under the settings of later ones of the same code."""
    later = {
        frozenset(as_first_released(run.settings, code).items()): run.settings
        for run in runs
        if "text_hashes" in (code := run.provenance.get("code", {}))
    }
    return [
        replace(run, settings=later.get(frozenset(run.settings.items()), run.settings))
        for run in runs
    ]


def _add(run: ReportedRun, runs: dict[Hashable, ReportedRun]) -> None:
    """Add a run, unless its settings and seed are there already: a copy counts once."""
    key = (frozenset(run.settings.items()), run.seed)
    first = runs.setdefault(key, run)
    if first is run:
        return
    in_both = ~np.isnan(first.scores + run.scores)
    if not np.array_equal(first.scores[in_both], run.scores[in_both]):
        raise UsageError(
            f"{run.path} has the settings and seed of {first.path}, but other scores. "
            "Only the latter counts."
        )
    runs[key] = max(first, run, key=_completeness)


def _completeness(run: ReportedRun) -> tuple[int, bool]:
    """One run may have scored more tasks, and a copy of the result alone has less to plot."""
    return int(np.isfinite(run.scores).sum()), run.kept.is_dir()

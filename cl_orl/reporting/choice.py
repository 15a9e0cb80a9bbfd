"""Choosing the runs, sequences and rows that a layout asks for."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from cl_orl.errors import UsageError, unknown_name
from cl_orl.reporting.comparisons import Comparison, MethodRuns, compare, groups_called
from cl_orl.reporting.labels import is_hyperparameter, short_names, typed
from cl_orl.reporting.options import Layout, TableLayout, known_name
from cl_orl.reporting.rows import INDEPENDENT, Row
from cl_orl.reporting.runs import ONLINE, DivergedRun, ReportedRun
from cl_orl.reporting.suites import find_suites
from cl_orl.reporting.tables import TABLES, Study
from cl_orl.reporting.tables.measures import COLUMNS, MEASURES, P_VALUE
from cl_orl.reporting.text import natural, printable, ranges
from cl_orl.settings import OMITTED_DEFAULTS

log = logging.getLogger(__name__)

Named = TypeVar("Named", Comparison, MethodRuns)
AnyRun = TypeVar("AnyRun", ReportedRun, DivergedRun)
_DEFAULTS = OMITTED_DEFAULTS | {ONLINE: 0}
_ONLY_REFERENCES = (
    "the rows of independent, which has one for each tuned learner. They still count in forward "
    "transfer, and --rows can show them."
)


def make_study(
    runs: Sequence[ReportedRun], diverged: Sequence[DivergedRun], layout: Layout
) -> tuple[Study, list[str]]:
    """The study of the chosen runs, and a note on each thing that it leaves out."""
    chosen, references = _chosen_runs(runs, layout), _with_seeds(runs, layout)
    available = compare(chosen, _with_seeds(diverged, layout), layout.rename, references)
    _check_renaming(available, layout)
    hidden = [] if layout.rows else _tuned_references(available)
    comparisons, rows = _arranged(available, layout, hidden)
    suites, unfit = find_suites(comparisons)
    study = Study(comparisons, suites, rows, _with_usual_names(layout, comparisons), available)
    return study, [_ONLY_REFERENCES] * bool(hidden) + unfit


def _tuned_references(comparisons: Sequence[Comparison]) -> list[MethodRuns]:
    """The `independent` groups, if there are several only because others' learners were tuned."""

    def tuned(group: MethodRuns) -> set[str]:
        return set(filter(is_hyperparameter, group.row.name.details))

    def serves(reference: MethodRuns, group: MethodRuns) -> bool:
        keys, ours, theirs = tuned(reference), reference.method.settings, group.method.settings
        return not keys & tuned(group) and all(
            ours.get(x) == theirs.get(x) for x in ("algo", *keys)
        )

    found = [
        (group, each)
        for each in comparisons
        for group in each.groups
        if group.name.replay == INDEPENDENT and tuned(group)
    ]
    all_serve = all(any(serves(group, x) for x in each.groups) for group, each in found)
    return [group for group, _ in found if all_serve]


def _arranged(
    comparisons: Sequence[Comparison], layout: Layout, hidden: Collection[MethodRuns]
) -> tuple[list[Comparison], list[Row]]:
    """The sequences and the rows that the layout lists, in its order."""
    chosen = _listed("sequence", comparisons, layout.sequences, _sequences_called)
    groups = [group for each in chosen for group in each.groups if group not in hidden]
    groups.sort(key=lambda group: group.row.place)
    shown = _listed("row", groups, layout.rows, groups_called)
    places = {row: place for place, row in enumerate(dict.fromkeys(x.row for x in shown))}
    chosen = [
        replace(each, groups=sorted(own, key=lambda group: places[group.row]))
        for each in chosen
        if (own := [group for group in each.groups if group.row in places])
    ]
    labels = [[each.label for each in chosen], [row.label for row in places]]
    labels += [[group.label for group in each.groups] for each in chosen]
    for alongside in labels if layout.rename else []:
        [(label, count)] = Counter(alongside).most_common(1)
        if count > 1:
            raise UsageError(f"--rename would call two things {label!r}. Give each its own name.")
    return chosen, list(places)


def _with_usual_names(layout: Layout, comparisons: Sequence[Comparison]) -> Layout:
    """The layout with its names checked, and spelt as the report spells them."""

    def columns(of: TableLayout) -> dict[str, Any]:
        names = (known_name("column", name, [*MEASURES, P_VALUE]) for name in of.columns or ())
        return {"columns": list(dict.fromkeys(names))} if of.columns else {}

    rows = {name for each in comparisons for group in each.groups for name in group.spellings}
    baseline = layout.baseline and known_name("baseline", layout.baseline, rows)
    tables = {
        known_name("table", kind, TABLES): own.model_copy(update=columns(own))
        for kind, own in layout.tables.items()
    }
    return layout.model_copy(update={"baseline": baseline, "tables": tables, **columns(layout)})


def _with_seeds(runs: Sequence[AnyRun], layout: Layout) -> list[AnyRun]:
    spans = layout.seeds
    return [x for x in runs if spans is None or any(a <= x.seed <= b for a, b in spans)]


def _chosen_runs(runs: Sequence[ReportedRun], layout: Layout) -> list[ReportedRun]:
    """The runs that pass `seeds` and `where`. One with no use for a setting passes its filter."""
    chosen = _with_seeds(runs, layout)
    if not chosen:
        found = ranges(sorted({run.seed for run in runs}))
        raise UsageError(f"No run has one of the seeds that --seeds names. They have {found}.")
    keys = {key for run in runs for key in run.settings} - {"seed"} | _DEFAULTS.keys()
    for name, wanted in layout.where.items():
        key = known_name("setting for --where", name, keys)
        values = {_setting(run, key) for run in runs} - {None}
        passing = {None}.union(*(_matches(key, each, values) for each in wanted))
        chosen = [run for run in chosen if _setting(run, key) in passing]
    if not chosen:
        raise UsageError("No run passes all of --seeds and --where together. Leave one out.")
    return chosen


def _listed(
    kind: str,
    items: Sequence[Named],
    names: list[str] | None,
    find: Callable[[Sequence[Named], str], list[Named]],
) -> list[Named]:
    """The items that `find` gives for each name in turn, or all of them without any names."""
    if names is None:
        return list(items)
    known = {spelling for item in items for spelling in item.spellings}
    wanted = [known_name(kind, name, known) for name in names]
    return list(dict.fromkeys(item for name in wanted for item in find(items, name)))


def _sequences_called(comparisons: Sequence[Comparison], name: str) -> list[Comparison]:
    return [each for each in comparisons if name in each.spellings]


def _check_renaming(comparisons: Sequence[Comparison], layout: Layout) -> None:
    """Warn of names that nothing has. One layout file may serve several sets of runs."""
    known = {*COLUMNS, *(name for each in comparisons for name in (*each.spellings, *each.tasks))}
    known |= {name for each in comparisons for group in each.groups for name in group.spellings}
    for name in layout.rename:
        if name not in known:
            log.warning("%s", printable(str(unknown_name("name for --rename", name, known))))


def _setting(run: ReportedRun, key: str) -> Any:
    """A run's value of a setting, or None if it has no use for it."""
    return run.settings.get(key, _DEFAULTS.get(key))


def _matches(key: str, wanted: Any, values: Collection[Any]) -> set[Any]:
    """Those of the runs' values that the user means by this one."""
    short = short_names(value for value in values if isinstance(value, str))
    asked = _canonical(typed(tuple(wanted) if isinstance(wanted, list) else wanted))
    found = {x for x in values if asked in (_canonical(typed(x)), _canonical(short.get(x, "")))}
    if not found:
        have = "; ".join(sorted(map(typed, values), key=natural)) or "no such setting"
        raise UsageError(printable(f"--where: no run has {key}={wanted}. They have {have}."))
    return found


def _canonical(text: str) -> str | float:
    """A value in a form in which `1e3` equals `1000`, and `[64, 64]` equals `64,64`."""
    try:
        return float(text)
    except ValueError:
        return text.strip("[]()").replace(" ", "").casefold()

"""The sets of sequences over which methods may be aggregated."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.labels import is_hyperparameter
from cl_orl.reporting.provenance import is_held_out
from cl_orl.reporting.rows import Row
from cl_orl.settings import OMITTED_DEFAULTS


@dataclass(frozen=True)
class Suite:
    """Several sequences with data of one origin, and the rows that have runs on them all."""

    comparisons: Sequence[Comparison]
    """Each has only the groups of those rows."""
    groups: dict[Row, list[MethodRuns]]
    """In the order of the report's rows, with a group for each sequence."""

    @property
    def origin(self) -> str:
        return self.comparisons[0].origin


def find_suites(comparisons: Sequence[Comparison]) -> tuple[list[Suite], list[str]]:
    """A suite for each set of sequences that a method ran on, and a note on each one left out."""
    versions = Counter(map(_apart_from_data, comparisons))
    fit, problems = [], []
    for comparison in comparisons if len(versions) > 1 else []:
        unfit = f"{comparison.label}, from the tables across sequences"
        if not comparison.is_normalised:
            problems.append(f"{unfit}: it has no normalised scores.")
        elif versions[_apart_from_data(comparison)] > 1:
            problems.append(f"{unfit}: its data has several versions. Report on one at a time.")
        else:
            fit.append(comparison)
    by_kind = sort_into(fit, lambda comparison: comparison.kind)
    return [suite for alike in by_kind.values() for suite in _suites(alike)], problems


def _apart_from_data(each: Comparison) -> Hashable:
    return each.name, tuple(sorted(each.tasks)), is_held_out(each.datasets), each.online


def _suites(comparisons: Sequence[Comparison]) -> list[Suite]:
    ran: dict[Hashable, dict[Comparison, MethodRuns]] = defaultdict(dict)
    for comparison in comparisons:
        for group in comparison.groups:
            # A method may also have run everywhere with what the preset fits to one family.
            for settings in (group.method.settings, _usual_settings(comparison, group)):
                conditions = (pair for pair in settings.items() if not is_hyperparameter(pair[0]))
                ran[group.row, frozenset(conditions)][comparison] = group
    spans = [
        own
        for own in ran.values()
        if len(own) > 1 and not any(own.items() < other.items() for other in ran.values())
    ]
    sets = sorted(dict.fromkeys(map(tuple, spans)), key=len, reverse=True)
    return [_suite(members, spans) for members in sets]


def _suite(members: Sequence[Comparison], spans: Sequence[dict[Comparison, MethodRuns]]) -> Suite:
    covering = {own[members[0]]: own for own in spans if own.keys() >= set(members)}
    groups = {
        first.row: [covering[first][member] for member in members]
        for first in members[0].groups
        if first in covering
    }
    by_sequence = zip(members, zip(*groups.values(), strict=True), strict=True)
    return Suite([replace(whole, groups=list(part)) for whole, part in by_sequence], groups)


def _usual_settings(comparison: Comparison, group: MethodRuns) -> dict[str, Any]:
    """A method's settings, without what the preset fitted to this sequence's family."""
    settings = dict(group.method.settings)
    settings["steps"] /= comparison.steps_factor
    for key, (fitted, usual) in group.runs[0].provenance.get("family_settings", {}).items():
        if settings.get(key) == fitted:
            settings[key] = tuple(usual) if isinstance(usual, list) else usual
            if key in OMITTED_DEFAULTS and usual == OMITTED_DEFAULTS[key]:
                del settings[key]
    return settings

"""The sets of sequences over which methods may be aggregated."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cl_orl.reporting.comparisons import Comparison, MethodRuns, sort_into
from cl_orl.reporting.methods import Lineup, Method
from cl_orl.reporting.provenance import is_held_out
from cl_orl.settings import OMITTED_DEFAULTS


@dataclass(frozen=True)
class Suite:
    """Several sequences with data of one origin, and the methods that ran on them all."""

    comparisons: Sequence[Comparison]
    groups: dict[Method, list[MethodRuns]]

    @property
    def origin(self) -> str:
        return self.comparisons[0].origin

    @cached_property
    def lineup(self) -> Lineup:
        return Lineup(list(self.groups))


def find_suites(comparisons: Sequence[Comparison]) -> tuple[list[Suite], list[str]]:
    """A suite for each set of sequences that a method ran on, and a note on each one left out."""
    versions = Counter((each.name, each.tasks, is_held_out(each.datasets)) for each in comparisons)
    fit, problems = [], []
    for comparison in comparisons if len(versions) > 1 else []:
        unfit = f"{comparison.label}, from the tables across sequences"
        if not comparison.is_normalised:
            problems.append(f"{unfit}: it has no normalised scores.")
        elif versions[comparison.name, comparison.tasks, is_held_out(comparison.datasets)] > 1:
            problems.append(f"{unfit}: its data has several versions. Report on one at a time.")
        else:
            fit.append(comparison)
    by_kind = sort_into(fit, lambda comparison: comparison.kind)
    return [suite for alike in by_kind.values() for suite in _suites(alike)], problems


def _suites(comparisons: Sequence[Comparison]) -> list[Suite]:
    ran: dict[Method, dict[Comparison, MethodRuns]] = defaultdict(dict)
    for comparison in comparisons:
        for group in comparison.groups:
            ran[group.method][comparison] = group
    _join_fitted_methods(ran)
    sets = dict.fromkeys(tuple(groups) for groups in ran.values() if len(groups) > 1)
    return [
        Suite(
            members,
            {
                method: [groups[member] for member in members]
                for method, groups in ran.items()
                if groups.keys() >= set(members)
            },
        )
        for members in sorted(sets, key=len, reverse=True)
    ]


def _join_fitted_methods(ran: dict[Method, dict[Comparison, MethodRuns]]) -> None:
    """Count a method that the preset fitted to some sequences' family as the usual one."""
    by_settings = {frozenset(method.settings.items()): method for method in ran}
    for method, groups in ran.items():
        keys = {frozenset(_usual_settings(*pair).items()) for pair in groups.items()}
        usual = by_settings.setdefault(keys.pop(), method) if len(keys) == 1 else method
        if not ran[usual].keys() & groups.keys():
            ran[usual] |= groups
            groups.clear()


def _usual_settings(comparison: Comparison, group: MethodRuns) -> dict[str, Any]:
    settings = dict(group.method.settings)
    settings["steps"] /= comparison.steps_factor
    for key, (fitted, usual) in group.runs[0].provenance.get("family_settings", {}).items():
        if settings.get(key) == fitted:
            settings[key] = usual
            if key in OMITTED_DEFAULTS and usual == OMITTED_DEFAULTS[key]:
                del settings[key]
    return settings

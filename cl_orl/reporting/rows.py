"""The rows of a report: what stays the same method from one sequence to the next, in one order."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.labels import typed
from cl_orl.reporting.methods import Lineup, Method, Name
from cl_orl.reporting.text import natural

FINE_TUNING, INDEPENDENT = "none", "independent"
_FIRST_AND_LAST = {FINE_TUNING: -1, INDEPENDENT: 2, "joint": 3}
"""Plug-ins come at 1, after the other strategies and before the references."""


@dataclass(frozen=True, eq=False)
class Row:
    """A method as a whole report knows it. Its hyperparameters may differ between sequences."""

    name: Name
    label: str
    """`name`, as the user has renamed it."""
    place: int
    """Its place in the default order, which depends on no score."""


def rows_of(lineups: Sequence[Lineup], rename: Mapping[str, str]) -> dict[Method, Row]:
    """The row of each method of these sequences.

    Methods with the same learner and strategy share a row, unless they differ in a setting that
    tells two such methods apart on one sequence.
    """
    dividing: dict[tuple[str, str], set[str]] = defaultdict(set)
    for lineup in lineups:
        for family, keys in lineup.dividing.items():
            dividing[family] |= keys

    def divided(method: Method) -> dict[str, Any]:
        return {k: v for k, v in method.printed.items() if k in dividing[method.family]}

    def key(entry: tuple[Method, Name]) -> Hashable:
        return entry[0].family, frozenset(divided(entry[0]).items())

    shows_learner = len({algo for algo, _ in dividing}) > 1
    named = []
    for entries in sort_into((x for each in lineups for x in each.names.items()), key).values():
        methods = [method for method, _ in entries]
        shown = {key for _, name in entries for key in name.details} | divided(methods[0]).keys()
        name = Name(*methods[0].family, shows_learner, _values(methods, shown))
        named.append((name, methods))
    named.sort(key=lambda entry: _usual_order(entry[0], entry[1][0]))
    rows = [(Row(name, name.label(rename), at), own) for at, (name, own) in enumerate(named)]
    return {method: row for row, methods in rows for method in methods}


def _values(methods: Sequence[Method], keys: set[str]) -> dict[str, str]:
    """The values that these settings have on any sequence, as `6000 or 18000`."""
    pairs = dict.fromkeys(x for method in methods for x in method.printed.items() if x[0] in keys)
    return {
        key: " or ".join(sorted((typed(value) for _, value in own), key=natural))
        for key, own in sort_into(pairs, lambda pair: pair[0]).items()
    }


def _usual_order(name: Name, method: Method) -> tuple[Any, ...]:
    is_plugin = "replay code_sha256" in method.settings
    details = [(key, _by_size(value)) for key, value in name.details.items()]
    rank = _FIRST_AND_LAST.get(name.replay, int(is_plugin))
    return name.algo.casefold(), rank, natural(name.replay.casefold()), name.replay, details


def _by_size(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value

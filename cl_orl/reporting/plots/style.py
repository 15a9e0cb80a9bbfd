"""Each method's colour, marker and dashes, which are the same in every figure of a report.

Rows that differ only in the size of their memory are one *family*, with one colour and marker.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count
from typing import Any

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.labels import label
from cl_orl.reporting.options import Layout
from cl_orl.reporting.rows import Row
from cl_orl.settings import role_of

COLOURS = ("#0072B2", "#E69F00", "#882255", "#009E73", "#56B4E9", "#D55E00", "#332288", "#CC79A7")
"""Six of Okabe and Ito's, and two dark ones of Paul Tol's. The colour-blind can tell them apart."""
_MARKERS = "os^DvP<X>"
_DASHES = ((), (4, 1.2), (5, 1, 1, 1), (2, 1), (8, 1.2), (3, 1, 1, 1, 1, 1), (1, 1))
_BUFFER_SIZES = ("memory", "memory_total")
_LEAST_GROWTH = 1.1
"""Another setting is a size too if it multiplies the bytes that a strategy carries by this."""


@dataclass(frozen=True)
class Look:
    """How one row is drawn. Its marker and dashes identify it where its colour is lost."""

    colour: str
    marker: str
    dashes: tuple[float, ...]
    is_hollow: bool = False
    marker_size: float = 3.6

    @property
    def line(self) -> dict[str, Any]:
        """The arguments of Matplotlib's `plot` that draw it."""
        return {
            "color": self.colour,
            "marker": self.marker,
            "markersize": self.marker_size,
            "markerfacecolor": "white" if self.is_hollow else self.colour,
            "linestyle": (0, self.dashes) if self.dashes else "-",
        }

    @property
    def point(self) -> dict[str, Any]:
        """The same without a line, and so with a larger marker."""
        return self.line | {"linestyle": "none", "markersize": 1.3 * self.marker_size}


_REFERENCES = {
    "none": Look("#687880", "x", _DASHES[-1]),
    "joint": Look("#000000", "*", _DASHES[1]),
}


class Style:
    """What all figures of a report share: each row's look, the `spread` of bands, and names.

    A look depends on no score, and on no name or order that the user chose.
    """

    def __init__(self, comparisons: Sequence[Comparison], layout: Layout) -> None:
        self.spread, self._new_names = layout.spread, layout.rename
        self._sizes = {*_BUFFER_SIZES}.union(*map(_other_sizes, comparisons))
        groups = sorted((x for each in comparisons for x in each.groups), key=lambda x: x.row.place)
        families = sort_into(groups, self.family)
        strategies = [own[0].row.name.replay for own in families.values()]
        unused = map(_look, count())
        self._of_family: dict[Hashable, Look] = {}
        self._of_row: dict[Row, Look] = {}
        for (family, own), strategy in zip(families.items(), strategies, strict=True):
            is_reference = strategy in _REFERENCES and strategies.count(strategy) == 1
            look = self._of_family[family] = _REFERENCES[strategy] if is_reference else next(unused)
            rows = dict.fromkeys(x.row for x in sorted(own, key=self._size, reverse=True))
            for place, row in enumerate(rows):
                self._of_row[row] = _sized(look, place, len(rows)) if len(rows) > 1 else look

    def look(self, group: MethodRuns) -> Look:
        return self._of_row[group.row]

    def family_look(self, group: MethodRuns) -> Look:
        """That of a line through all sizes of this group's method."""
        return self._of_family[self.family(group)]

    def family(self, group: MethodRuns) -> Hashable:
        """What the rows of a family have in common.

        The sizes' names are part of it, so that a buffer for each task is not one for all tasks.
        """
        name = group.row.name
        others = {key: value for key, value in name.details.items() if key not in self._sizes}
        sizes = self._sizes & group.method.settings.keys()
        return name.algo, name.replay, frozenset(others.items()), frozenset(sizes)

    def family_label(self, groups: Sequence[MethodRuns]) -> str:
        """These rows' label, which the user may have chosen, without any mention of a size."""
        labels = []
        for group in groups:
            details, plain = group.name.details, group.label
            kept = {key: value for key, value in details.items() if key not in self._sizes}
            if plain.endswith(brackets := label("", details)):
                plain = label(plain.removesuffix(brackets), kept)
                plain += ", one buffer" * ("memory_total" in details)
            labels.append(plain)
        return " / ".join(dict.fromkeys(labels))

    def renamed(self, name: str) -> str:
        """What the user calls a task or a metric."""
        return self._new_names.get(name, name)

    def repeats_a_colour(self, comparisons: Sequence[Comparison]) -> bool:
        looks = {self.family_look(group) for each in comparisons for group in each.groups}
        return len({look.colour for look in looks}) < len(looks)

    def _size(self, group: MethodRuns) -> list[int]:
        return [group.method.settings.get(key, 0) for key in sorted(self._sizes)]


def _look(place: int) -> Look:
    """The three lists' lengths share no factor, so the first 500 looks are all different."""
    return Look(
        COLOURS[place % len(COLOURS)],
        _MARKERS[place % len(_MARKERS)],
        _DASHES[place % len(_DASHES)],
        is_hollow=place // len(_MARKERS) % 2 == 1,
    )


def _sized(look: Look, place: int, sizes: int) -> Look:
    """The look of one of a family's sizes. The largest has a solid line and the largest marker."""
    return replace(
        look, dashes=_DASHES[place % len(_DASHES)], marker_size=4.4 - 2.6 * place / sizes
    )


def _other_sizes(comparison: Comparison) -> set[str]:
    """The strategies' own numbers that set how many bytes they carry, such as LoRA's rank."""
    sizes = set()
    carried = {group: group.measure("memory_bytes").mean() for group in comparison.groups}
    for pair in combinations(comparison.groups, 2):
        differences = pair[0].method.settings.items() ^ pair[1].method.settings.items()
        keys = {key for key, _ in differences}
        least, most = sorted(carried[group] for group in pair)
        is_one_count = len(keys) == 1 and all(type(value) is int for _, value in differences)
        if is_one_count and most > _LEAST_GROWTH * least:
            sizes |= {key for key in keys if role_of(key).owner == "strategy"}
    return sizes

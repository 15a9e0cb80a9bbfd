"""The words of legends, axes and captions."""

from collections.abc import Collection, Iterable

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots.lines import Means
from cl_orl.reporting.plots.style import Look, Style
from cl_orl.reporting.provenance import is_held_out
from cl_orl.reporting.statistics import Spread
from cl_orl.reporting.suites import Suite
from cl_orl.reporting.tables.context import runs_named
from cl_orl.reporting.text import seeds_named

TIME = "Tasks learned"
PLACE = "Task's place in the sequence"
_SPREADS: dict[Spread, str] = {
    "ci": "95% Student's t intervals",
    "se": "standard errors",
    "std": "standard deviations",
}


def named(label: str, groups: Iterable[MethodRuns]) -> str:
    """A label, with the seeds that these groups lack because they diverged."""
    lost = sorted({seed for group in groups for seed in group.diverged_seeds})
    return f"{label} [{seeds_named(lost)} diverged]" if lost else label


def entries(groups: Iterable[MethodRuns], style: Style) -> list[tuple[str, Look]]:
    """Those of a legend of one sequence's rows."""
    return [(named(group.label, [group]), style.look(group)) for group in groups]


def entries_across(suite: Suite, style: Style) -> list[tuple[str, Look]]:
    """Those of a legend of the rows that several sequences share."""
    return [(named(row.label, own), style.look(own[0])) for row, own in suite.groups.items()]


def score_name(comparison: Comparison) -> str:
    if is_held_out(comparison.datasets):
        return "action fit"
    return "score" if comparison.is_normalised else "return"


def with_origin(label: str, comparison: Comparison) -> str:
    """An axis's label. A figure of generated data says so itself, in case it loses its caption."""
    label = label[0].upper() + label[1:]
    return f"{label} (generated data)" if "generated" in comparison.origin else label


def on(comparison: Comparison) -> str:
    return f"on {comparison.title}, {comparison.budget}"


def across(suite: Suite) -> str:
    *others, last = (comparison.label for comparison in suite.comparisons)
    return f"on {', '.join(others)} and {last}, {suite.comparisons[0].kind}"


def points(groups: Collection[MethodRuns], means: Collection[Means], style: Style) -> str:
    """A sentence such as `Points are means over seeds 0-4, and bars are standard errors.`"""
    return f"{averaged('Points', groups)}{_spread('bars', means, style)}."


def lines(
    groups: Collection[MethodRuns],
    banded: Collection[Means],
    style: Style,
    *,
    by_place: bool = False,
) -> str:
    """The same for lines. `banded` are those with bands, and `by_place` is as in `Means`."""
    spread = _spread("bands", banded, style)
    if spread and by_place and any(len(group.design.orders) > 1 for group in groups):
        spread += " over the seeds alone"
    return f"{averaged('Lines', groups)}{spread}."


def averaged(things: str, groups: Collection[MethodRuns]) -> str:
    are_single = all(len(group.runs) == 1 for group in groups)
    runs = runs_named([group.design for group in groups])
    return f"{things} are {'of' if are_single else 'means over'} {runs}"


def _spread(things: str, means: Collection[Means], style: Style) -> str:
    shown = [each.has_spread(style.spread) for each in means]
    some = "" if all(shown) else ", where the seeds suffice,"
    return f", and {things}{some} are {_SPREADS[style.spread]}" * any(shown)


def by_place(comparison: Comparison) -> str:
    """A sentence for the end of a caption, if the task in one place differs between runs."""
    is_pooled = len(comparison.orders) > 1
    return " Task n is the n-th of each order, and so differs between orders." * is_pooled


def first_of(shown: int, total: int, things: str) -> str:
    """A sentence for the end of a caption, if the figure could not hold everything."""
    return f" Only the first {shown} of {total} {things} are drawn." if shown < total else ""

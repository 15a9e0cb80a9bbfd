"""The words of legends, axes and captions."""

from collections.abc import Collection, Iterable

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.plots.lines import has_spread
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
    "std": "standard deviations of the runs",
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


def averaged(things: str, groups: Collection[MethodRuns], style: Style, intervals: str = "") -> str:
    """A sentence such as "Lines are means over seeds 0-4, and bands are standard errors."

    `intervals` is what shows the spread, if anything does.
    """
    designs = [group.design for group in groups]
    are_single = all(len(group.runs) == 1 for group in groups)
    sentence = f"{things} are {'of' if are_single else 'means over'} {runs_named(designs)}"
    shown = [has_spread(design, style.spread) for design in designs]
    if intervals and any(shown):
        sentence += f", and {intervals} are {_SPREADS[style.spread]}"
        sentence += " where the seeds suffice" * (not all(shown))
    return f"{sentence}."


def by_place(comparison: Comparison) -> str:
    """A sentence for the end of a caption, if the task in one place differs between runs."""
    is_pooled = len(comparison.orders) > 1
    return " Tasks are matched by their place, which each order fills in its own way." * is_pooled


def first_of(shown: int, total: int, things: str) -> str:
    """A sentence for the end of a caption, if the figure could not hold everything."""
    return f" Only the first {shown} of {total} {things} are drawn." if shown < total else ""

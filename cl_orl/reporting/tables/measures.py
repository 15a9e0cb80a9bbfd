"""How each metric and cost is headed, defined and rounded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isnan

from cl_orl.reporting.comparisons import MethodRuns
from cl_orl.reporting.metrics import DEFINITIONS, is_meaningful
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import Estimate
from cl_orl.reporting.tables.table import Column


@dataclass(frozen=True)
class Measure:
    """A metric or a cost, as a table's column heads, explains and rounds it."""

    title: str
    better: str
    meaning: str
    digits: int | None = None
    """None for a score, whose digits depend on its scale."""
    unit: int = 1
    short: str = ""
    """A heading, if the title is too wide."""

    @property
    def heading(self) -> str:
        return f"{self.short or self.title} {'↑' if self.better == 'higher' else '↓'}"

    @property
    def definition(self) -> str:
        return f"{self.title} ({self.better} is better): {self.meaning}."

    def column(
        self, means: Sequence[Estimate], score_digits: int, contenders: Sequence[int] = ()
    ) -> Column:
        """A column of this measure. The best of `contenders` is marked, unless all print alike."""
        digits = score_digits if self.digits is None else self.digits
        shown = [Estimate(*(part / self.unit for part in estimate)) for estimate in means]
        values = {row: round(s.value, digits) for row, s in enumerate(shown) if not isnan(s.value)}
        ranked = [row for row in contenders if row in values] if len({*values.values()}) > 1 else []
        choose = max if self.better == "higher" else min
        top = choose((values[row] for row in ranked), default=None)
        return Column.of_means(self.heading, shown, digits, [r for r in ranked if values[r] == top])


TERMS = (
    "Metrics are means over all T tasks, or over T-1 of them, of a task's score when untrained, "
    "just before it is learned, when just learned, and at the final evaluation."
)
MEASURES = {
    "performance": Measure("Performance", *DEFINITIONS["performance"]),
    "forgetting": Measure("Forgetting", *DEFINITIONS["forgetting"]),
    "max_forgetting": Measure("Max. forgetting", *DEFINITIONS["max_forgetting"]),
    "backward_transfer": Measure(
        "Backward transfer", *DEFINITIONS["backward_transfer"], short="Backward"
    ),
    "forward_transfer": Measure(
        "Forward transfer",
        "higher",
        "(A - B) / (1 - B) over all T tasks, where A is the mean score / 100 while the task is "
        "learned and B the same for the independent runs; n/a without those, or if B reaches 1",
        digits=3,
        short="Forward",
    ),
    "zero_shot_transfer": Measure(
        "Zero-shot transfer", *DEFINITIONS["zero_shot_transfer"], short="Zero-shot"
    ),
    "memory_bytes": Measure(
        "Memory, kB", "lower", "the most that the strategy carried between tasks", 1, unit=1000
    ),
    "peak_bytes": Measure(
        "Peak, kB", "lower", "the most that the strategy held at any moment", 1, unit=1000
    ),
    "rehearsed_rows": Measure("Rehearsed", "lower", "the most old rows in one update", 0),
    "train_seconds": Measure("Time, s", "lower", "training, without evaluation", 1),
    "total_seconds": Measure("Total time, s", "lower", "the whole run", 1),
}
_NOT_IN_EVERY_RESULT = ("max_forgetting", "peak_bytes", "rehearsed_rows")


def recorded(names: Iterable[str], runs: Sequence[ReportedRun]) -> list[str]:
    """These measures, without any that means nothing for these runs or that none of them has."""
    return [
        name
        for name in names
        if any(is_meaningful(name, run.settings) for run in runs)
        and (name not in _NOT_IN_EVERY_RESULT or any(not isnan(x.measures[name]) for x in runs))
    ]


def if_meaningful(name: str, estimate: Estimate, *groups: MethodRuns) -> Estimate:
    """This estimate of a measure, or a blank one if it means nothing for any of the groups."""
    is_shown = all(is_meaningful(name, group.method.settings) for group in groups)
    return estimate if is_shown else Estimate()

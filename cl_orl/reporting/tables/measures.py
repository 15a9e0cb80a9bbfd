"""How each metric and cost is headed, defined and rounded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.estimates import tied_with
from cl_orl.reporting.metrics import DEFINITIONS, is_meaningful
from cl_orl.reporting.options import Layout
from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.statistics import Mean
from cl_orl.reporting.tables.table import Column
from cl_orl.reporting.text import printable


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
    is_cost: bool = False
    """A cost is printed without a spread, and no row is the best at it."""

    @property
    def heading(self) -> str:
        return f"{self.short or self.title} {'↑' if self.better == 'higher' else '↓'}"

    @property
    def definition(self) -> str:
        return f"{self.title} ({self.better} is better): {self.meaning}."

    def decimals(self, comparison: Comparison, layout: Layout) -> int:
        """Raw returns get more than scores do, since they may be success rates."""
        usual = 1 if comparison.is_normalised else 2
        return next(x for x in (self.digits, layout.digits, usual) if x is not None)

    def column(
        self,
        heading: str,
        means: Sequence[Mean],
        digits: int,
        layout: Layout,
        best: Sequence[int] = (),
    ) -> Column:
        if self.is_cost:
            return Column.of_numbers(heading, (mean.value / self.unit for mean in means), digits)
        return Column.of_means(heading, means, digits, layout.spread, best)

    def best(self, contenders: Mapping[int, Sample], digits: int) -> list[int]:
        """The rows that cannot be told from the best. Without any interval, just the best means."""
        sign = 1 if self.better == "higher" else -1
        means = {} if self.is_cost else {row: sample.mean for row, sample in contenders.items()}
        values = {row: sign * mean.value for row, mean in means.items() if not isnan(mean.value)}
        if not values:
            return []
        top = max(values, key=values.__getitem__)
        alike = [row for row in values if round(values[row], digits) == round(values[top], digits)]
        if all(isnan(mean.error) for mean in means.values()):
            return alike
        return sorted({*alike, *tied_with(contenders[top], {x: contenders[x] for x in values})})


def _cost(title: str, meaning: str, digits: int = 1, unit: int = 1) -> Measure:
    return Measure(title, "lower", meaning, digits, unit, is_cost=True)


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
    "parameters": _cost("Trained params, k", "those trained in the last task", unit=1000),
    "added_parameters": _cost(
        "Added params, k", "the most weights that were carried besides the learner's", unit=1000
    ),
    "memory_bytes": _cost("Memory, kB", "the most that was carried between tasks", unit=1000),
    "peak_bytes": _cost("Peak, kB", "the most that the strategy held at any moment", unit=1000),
    "rehearsed_rows": _cost("Rehearsed", "the most old rows in one update", 0),
    "train_seconds": _cost("Time, s", "training, without evaluation"),
    "total_seconds": _cost("Total time, s", "the whole run"),
}
P_VALUE = "p_value"
COLUMNS = (*MEASURES, P_VALUE, "strategy")
"""What `--rename` can give another heading. `--columns` takes all but the last."""


def heading(name: str, layout: Layout) -> str:
    """A column's heading: the user's, or else the usual one."""
    usual = {P_VALUE: "p", "strategy": "Strategy"}.get(name) or MEASURES[name].heading
    return printable(layout.rename.get(name, usual))


def measures_in(layout: Layout, usual: Iterable[str]) -> list[str]:
    """The measures among the user's columns, or else the usual ones."""
    return [name for name in layout.columns or () if name in MEASURES] or list(usual)


def if_meaningful(name: str, mean: Mean, *groups: MethodRuns) -> Mean:
    """This mean of a measure, or a blank one if it means nothing for any of the groups."""
    is_shown = all(is_meaningful(name, group.method.settings) for group in groups)
    return mean if is_shown else Mean()


def definitions(names: Iterable[str]) -> list[str]:
    return [TERMS, *(MEASURES[name].definition for name in names if name in MEASURES)]

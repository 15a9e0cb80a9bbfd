"""One sequence's metrics and costs as columns, which several tables share."""

from dataclasses import replace
from functools import cached_property
from math import isnan, nan

from cl_orl.reporting.comparisons import Comparison, MethodRuns, against
from cl_orl.reporting.estimates import Estimates, adjusted
from cl_orl.reporting.options import Layout
from cl_orl.reporting.statistics import Mean
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, P_VALUE, heading, if_meaningful
from cl_orl.reporting.tables.table import Column, Record, fields

NEED_LEARNING = ("forgetting", "max_forgetting", "backward_transfer")


class MetricColumns:
    """Makes columns with a cell for each of a comparison's groups, and the records behind them."""

    def __init__(self, comparison: Comparison, layout: Layout) -> None:
        self.comparison, self._layout = comparison, layout
        self._estimates = Estimates(comparison)
        self._means: dict[str, dict[MethodRuns, Mean]] = {}

    def has(self, name: str) -> bool:
        """Whether some group has a value of this measure that means something."""
        return not all(isnan(mean.value) for mean in self._shown(name))

    def column(self, name: str) -> Column:
        groups, layout = self.comparison.groups, self._layout
        if name == P_VALUE:
            p_values = (self._p_values.get(group, nan) for group in groups)
            column = Column.of_p_values(heading(name, layout), p_values)
            pairs = zip(groups, column.cells, strict=True)
            return replace(column, cells=[x if own in self._baselines else "" for own, x in pairs])
        measure, means = MEASURES[name], self._shown(name)
        unranked = self.comparison.learned_little if name in NEED_LEARNING else ()
        contenders = {
            row: self._estimates.sample(group, name)
            for row, group in enumerate(groups)
            if group in self.comparison.contenders and group not in unranked
            if not isnan(means[row].value)
        }
        digits = measure.decimals(self.comparison, layout)
        best = measure.best(contenders, digits) if len(groups) > 1 else []
        return measure.column(heading(name, layout), means, digits, layout, best)

    def record(self, group: MethodRuns, names: list[str]) -> Record:
        record = context.describe(self.comparison, group) | context.counted(group.design)
        record |= fields(**{name: self._of(name)[group] for name in names if name in MEASURES})
        if P_VALUE in names:
            baseline = self._baselines.get(group)
            record |= {"baseline": baseline and baseline.label}
            record |= {P_VALUE: self._p_values.get(group, nan)}
        return record | {"learned_little": group in self.comparison.learned_little}

    @property
    def baselines(self) -> list[str]:
        return [group.label for group in dict.fromkeys(self._baselines.values())]

    def _of(self, name: str) -> dict[MethodRuns, Mean]:
        if name not in self._means:
            self._means[name] = {x: self._estimates.mean(x, name) for x in self.comparison.groups}
        return self._means[name]

    def _shown(self, name: str) -> list[Mean]:
        return [if_meaningful(name, mean, group) for group, mean in self._of(name).items()]

    @cached_property
    def _baselines(self) -> dict[MethodRuns, MethodRuns]:
        return against(self.comparison.groups, self._layout.baseline)

    @cached_property
    def _p_values(self) -> dict[MethodRuns, float]:
        gains = self._estimates.differences(self._baselines, "performance")
        return adjusted({group: gain.mean.p_value for group, gain in gains.items()})


def p_value_note(baselines: list[str]) -> str:
    return (
        f"p: paired t test of performance against {' or '.join(dict.fromkeys(baselines))}, with "
        "Holm's correction over the rows."
    )

"""Each strategy less its baseline, paired by task order and seed."""

from collections.abc import Iterator
from dataclasses import replace
from math import isnan, nan

from cl_orl.reporting.comparisons import Comparison, MethodRuns, against
from cl_orl.reporting.estimates import Estimates, adjusted
from cl_orl.reporting.metrics import DEFINITIONS
from cl_orl.reporting.options import Layout
from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import (
    MEASURES,
    P_VALUE,
    definitions,
    heading,
    if_meaningful,
    measures_in,
)
from cl_orl.reporting.tables.table import Column, Record, Table, fields


class _Gains:
    """The differences in one measure, which are one family of tests."""

    def __init__(self, name: str, samples: dict[MethodRuns, Sample]) -> None:
        self.name, self.samples = name, samples
        self.means = {group: sample.mean for group, sample in samples.items()}
        self.p_values = adjusted({group: mean.p_value for group, mean in self.means.items()})

    def record(self, group: MethodRuns) -> Record:
        mean, (design, values) = self.means[group], self.samples[group]
        return fields(**{self.name: mean}) | {
            f"{self.name}_p": mean.p_value,
            f"{self.name}_p_holm": self.p_values[group],
            f"{self.name}_order_std": design.order_effect(values).deviation,
        }


def differences(comparison: Comparison, layout: Layout) -> Iterator[Table]:
    pairs, estimates = against(comparison.groups, layout.baseline), Estimates(comparison)
    if not pairs:
        return
    recorded = measures_in(layout, DEFINITIONS)
    gains = {name: _Gains(name, estimates.differences(pairs, name)) for name in recorded}
    designs = {group: sample.design for group, sample in gains[recorded[0]].samples.items()}
    names = measures_in(layout, ["performance", *["forgetting"] * (len(comparison.tasks) > 1)])
    baselines = context.strategy_column(list(pairs.values()), comparison, layout, "Baseline")
    is_one = len(set(baselines.cells)) == 1
    paired_by = "task order and seed" if len(comparison.orders) > 1 else "seed"
    yield context.table_on(
        comparison,
        f"Differences from {baselines.cells[0] if is_one else 'the baselines'}",
        columns=[
            context.strategy_column(list(pairs), comparison, layout),
            *[baselines] * (not is_one),
            *context.design_columns(list(designs.values())),
            *(x for name in names for x in _columns(gains[name], pairs, comparison, layout)),
        ],
        caption=[
            context.spread_note(list(designs.values()), layout),
            f"Differences are paired by {paired_by}, and p is their t test's, with Holm's "
            "correction over the rows.",
        ],
        definitions=definitions(names),
        records=[
            context.describe(comparison, ours)
            | {"baseline": theirs.label, "baseline_diverged_seeds": theirs.diverged_seeds}
            | context.counted(designs[ours])
            | {key: value for each in gains.values() for key, value in each.record(ours).items()}
            for ours, theirs in pairs.items()
        ],
    )


def _columns(
    gains: _Gains, pairs: dict[MethodRuns, MethodRuns], comparison: Comparison, layout: Layout
) -> Iterator[Column]:
    """The differences and, unless they are a cost's or there is no test, their p-values."""
    measure, over = MEASURES[gains.name], heading(gains.name, layout)
    means = [if_meaningful(gains.name, gains.means[pair[0]], *pair) for pair in pairs.items()]
    column = measure.column(over, means, measure.decimals(comparison, layout), layout)
    if measure.is_cost or all(isnan(mean.error) for mean in means):
        yield column
        return
    p_values = zip(means, gains.p_values.values(), strict=True)
    tests = Column.of_p_values(
        heading(P_VALUE, layout), (nan if isnan(x.value) else p for x, p in p_values)
    )
    yield replace(column, name="difference", over=over)
    yield replace(tests, over=over)

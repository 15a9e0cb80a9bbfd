"""How much the order of the tasks matters."""

from collections.abc import Iterator

import numpy as np

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.estimates import Estimates, adjusted
from cl_orl.reporting.options import Layout
from cl_orl.reporting.pooling import Order, Sample
from cl_orl.reporting.statistics import Mean
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, P_VALUE, definitions, heading, measures_in
from cl_orl.reporting.tables.table import Column, Table, fields
from cl_orl.reporting.text import MANY_TASKS

_MOST_COLUMNS = 6
"""With more orders than this, only frames have each one's mean."""
_EFFECT = (
    "Range is that of the orders' means, and SD their standard deviation without the seeds' noise. "
    "p: F test that the order makes no difference, with Holm's correction over the rows."
)


def orders(comparison: Comparison, layout: Layout) -> Iterator[Table]:
    """A table for each of the layout's measures, if the sequence was learned in several orders."""
    for name in measures_in(layout, ["performance"]) if len(comparison.orders) > 1 else []:
        yield _table(comparison, name, layout)


def order_notes(comparison: Comparison, layout: Layout) -> list[str]:
    """Which order has which number. Of many tasks, they give only the first few."""
    notes = []
    for number, tasks in enumerate(comparison.orders.values(), 1):
        names = [layout.rename.get(task, task) for task in tasks]
        shown = names if len(names) <= MANY_TASKS else [*names[:3], "and so on"]
        notes.append(f"Order {number} of {comparison.label}: {', '.join(shown)}.")
    return notes if 1 < len(notes) <= _MOST_COLUMNS else []


def _table(comparison: Comparison, name: str, layout: Layout) -> Table:
    groups, measure, estimates = comparison.groups, MEASURES[name], Estimates(comparison)
    samples = {group: estimates.sample(group, name) for group in groups}
    effects = {group: x.design.order_effect(x.values) for group, x in samples.items()}
    p_values = adjusted({group: effect.p_value for group, effect in effects.items()})
    means = {(x, order): _within(samples[x], order) for x in groups for order in comparison.orders}
    digits = measure.decimals(comparison, layout)
    each = [
        measure.column(f"Order {number}", [means[x, order] for x in groups], digits, layout)
        for number, order in enumerate(comparison.orders, 1)
    ]
    spreads = {
        "Range": [x.order_range if len(x.design.orders) > 1 else np.nan for x in samples.values()],
        "SD": [effect.deviation for effect in effects.values()],
    }
    together = [
        *(Column.of_numbers(key, np.divide(x, measure.unit), digits) for key, x in spreads.items()),
        Column.of_p_values(heading(P_VALUE, layout), p_values.values()),
    ]
    designs = [group.design for group in groups]
    return context.table_on(
        comparison,
        f"{heading(name, layout)} by task order",
        columns=[
            context.strategy_column(groups, comparison, layout),
            *context.design_columns(designs),
            *(each if len(each) <= _MOST_COLUMNS else []),
            *together,
        ],
        caption=[
            context.spread_note(designs, layout, per_order=True),
            _EFFECT,
            *order_notes(comparison, layout),
        ],
        definitions=definitions([name]),
        records=[
            context.describe(comparison, group)
            | {"metric": name, "order": number, "tasks": list(tasks)}
            | {"seeds": [run.seed for run in group.runs if run.order == order]}
            | fields(mean=means[group, order])
            | {"order_std": effects[group].deviation, "order_p": effects[group].p_value}
            | {"order_p_holm": p_values[group]}
            for group in groups
            for number, (order, tasks) in enumerate(comparison.orders.items(), 1)
            if order in group.design.orders
        ],
    )


def _within(sample: Sample, order: Order) -> Mean:
    return Mean.of(sample.values[[trial.order == order for trial in sample.design.trials]])

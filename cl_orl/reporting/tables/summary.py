"""Metrics and costs, with a row for each method."""

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.options import Layout
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, P_VALUE, definitions
from cl_orl.reporting.tables.metric_columns import MetricColumns, p_value_note
from cl_orl.reporting.tables.table import Table

_USUAL = (
    "forgetting",
    "forward_transfer",
    "zero_shot_transfer",
    "memory_bytes",
    "peak_bytes",
    "train_seconds",
)
"""The default columns after performance, where some row has them."""


def summary(comparison: Comparison, layout: Layout) -> Table:
    groups, metrics = comparison.groups, MetricColumns(comparison, layout)
    names = layout.columns or ["performance", *filter(metrics.has, _USUAL)]
    columns = list(map(metrics.column, names))
    designs = [group.design for group in groups]
    return context.table_on(
        comparison,
        "Metrics",
        columns=[
            context.strategy_column(groups, comparison, layout),
            *context.design_columns(designs),
            *columns,
        ],
        caption=[
            context.spread_note(designs, layout),
            *context.bold_note(columns),
            *[p_value_note(metrics.baselines)] * (P_VALUE in names and bool(metrics.baselines)),
        ],
        definitions=definitions(names),
        records=[metrics.record(group, layout.columns or list(MEASURES)) for group in groups],
    )

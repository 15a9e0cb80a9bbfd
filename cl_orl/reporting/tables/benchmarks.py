"""A paper's main table: methods by sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.options import Layout
from cl_orl.reporting.rows import Row
from cl_orl.reporting.tables import caveats, context
from cl_orl.reporting.tables.measures import MEASURES, P_VALUE, definitions, heading
from cl_orl.reporting.tables.metric_columns import NEED_LEARNING, MetricColumns, p_value_note
from cl_orl.reporting.tables.table import Column, Table


def benchmarks(
    comparisons: Sequence[Comparison], rows: Sequence[Row], layout: Layout
) -> Iterator[Table]:
    """One table of the offline runs, and one for each number of steps of interaction."""
    for _, alike in sorted(sort_into(comparisons, lambda each: each.online).items()):
        by_row = sort_into((x for each in alike for x in each.groups), lambda group: group.row)
        yield _table(alike, {row: by_row[row] for row in rows if row in by_row}, layout)


def _table(
    comparisons: list[Comparison], rows: dict[Row, list[MethodRuns]], layout: Layout
) -> Table:
    names = layout.columns or ["performance"]
    sequences = [MetricColumns(comparison, layout) for comparison in comparisons]
    columns = [_column(each, name, list(rows), len(names)) for each in sequences for name in names]
    measures = [name for name in names if name in MEASURES]
    what = heading(measures[0], layout) if len(measures) == 1 else "Metrics"
    where = "each sequence" if comparisons[1:] else comparisons[0].label
    of_forgetting = any(name in NEED_LEARNING for name in names)
    baselines = [label for each in sequences for label in each.baselines]
    labels = [
        row.label + caveats.marks(own, comparisons, of_forgetting=of_forgetting)
        for row, own in rows.items()
    ]
    caption = [
        context.spread_note([group.design for own in rows.values() for group in own], layout),
        *context.bold_note(columns),
        *[p_value_note(baselines)] * (P_VALUE in names and bool(baselines)),
        *caveats.notes(list(rows.values()), comparisons, of_forgetting=of_forgetting),
    ]
    subject = _kinds(comparisons)
    return Table(
        title=f"{what} on {where}, {subject}",
        subject=subject,
        columns=[Column(heading("strategy", layout), labels), *columns],
        caption=caption,
        sources=list(map(context.sources, comparisons)),
        definitions=[*caption, *definitions(names)],
        records=[
            each.record(group, names) | {"label": row.label}
            for row, own in rows.items()
            for each in sequences
            for group in own
            if group in each.comparison.groups
        ],
    )


def _column(metrics: MetricColumns, name: str, rows: list[Row], per_sequence: int) -> Column:
    """One sequence's column, with a cell also for each row that has no runs on it."""
    column, comparison = metrics.column(name), metrics.comparison
    own = [group.row for group in comparison.groups]
    cells = dict(zip(own, column.cells, strict=True))
    return replace(
        column,
        name=column.name if per_sequence > 1 else comparison.label,
        over=comparison.label if per_sequence > 1 else "",
        cells=[cells.get(row, "n/a") for row in rows],
        best=[rows.index(own[place]) for place in column.best],
    )


def _kinds(comparisons: Sequence[Comparison]) -> str:
    """The origin of the data and, unless all have the same, which sequences have which."""
    by_kind = sort_into(
        comparisons, lambda each: each.kind + ", in raw returns" * (not each.is_normalised)
    )
    if len(by_kind) == 1:
        return next(iter(by_kind))
    named = ((kind, ", ".join(each.label for each in own)) for kind, own in by_kind.items())
    return "; ".join(f"{kind} for {labels}" for kind, labels in named)

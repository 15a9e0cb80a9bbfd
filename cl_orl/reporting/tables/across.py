"""Performance across sequences."""

from collections.abc import Iterable

from cl_orl.reporting.bootstrap import interquartile_mean, probability_of_improvement
from cl_orl.reporting.comparisons import against
from cl_orl.reporting.options import Layout
from cl_orl.reporting.pooling import Sample
from cl_orl.reporting.rows import Row
from cl_orl.reporting.statistics import RESAMPLES
from cl_orl.reporting.suites import Suite
from cl_orl.reporting.tables import caveats, context
from cl_orl.reporting.tables.measures import MEASURES, Measure, heading
from cl_orl.reporting.tables.table import Column, Record, Table, fields

_IQM = Measure(
    "IQM",
    "higher",
    "the mean performance of the middle half of all runs, with every sequence weighing the same",
)
_IMPROVEMENT = Measure(
    "Probability",
    "higher",
    "that a run of the strategy has a higher performance than a run of the baseline, on a "
    "sequence picked at random; a tie counts half",
)
_BOOTSTRAP = (
    f"Bootstrap intervals come from {RESAMPLES:,} resamples of each sequence's seeds and task "
    "orders. They need two seeds on every sequence, and are too narrow with only a few."
)


def iqm(suite: Suite, layout: Layout) -> Table:
    estimates = {row: interquartile_mean(_strata(suite, row)) for row in suite.groups}
    digits = _IQM.decimals(suite.comparisons[0], layout)
    return _table(
        suite,
        "Interquartile mean",
        _IQM,
        columns=[
            _labels(suite, estimates, heading("strategy", layout)),
            Column.of_intervals(_IQM.heading, estimates.values(), digits),
        ],
        records=[_describe(suite, row) | fields(iqm=value) for row, value in estimates.items()],
    )


def improvement(suite: Suite, layout: Layout) -> Table:
    pairs = against(suite.comparisons[0].groups, layout.baseline)
    baselines = {ours.row: theirs.row for ours, theirs in pairs.items()}
    estimates = {
        ours: probability_of_improvement(_strata(suite, ours), _strata(suite, theirs))
        for ours, theirs in baselines.items()
    }
    return _table(
        suite,
        "Probability of improvement",
        _IMPROVEMENT,
        columns=[
            _labels(suite, baselines, heading("strategy", layout)),
            _labels(suite, baselines.values(), "Baseline"),
            Column.of_intervals(_IMPROVEMENT.heading, estimates.values(), 2),
        ],
        records=[
            _describe(suite, ours)
            | {"baseline": theirs.label, "baseline_seeds": _seeds(suite, theirs)}
            | fields(probability=estimates[ours])
            for ours, theirs in baselines.items()
        ],
    )


def _table(
    suite: Suite, what: str, measure: Measure, columns: list[Column], records: list[Record]
) -> Table:
    designs = [group.design for groups in suite.groups.values() for group in groups]
    caption = [
        f"From {context.runs_named(designs)}, with 95% bootstrap intervals in brackets.",
        *caveats.notes(list(suite.groups.values()), suite.comparisons),
    ]
    count, kind = len(suite.comparisons), suite.comparisons[0].kind
    return Table(
        title=f"{what} across {count} sequences, {kind}",
        subject=f"{count} sequences, {kind}",
        columns=columns,
        caption=caption,
        sources=list(map(context.sources, suite.comparisons)),
        definitions=[*caption, measure.definition, MEASURES["performance"].definition, _BOOTSTRAP],
        records=records,
    )


def _strata(suite: Suite, row: Row) -> list[Sample]:
    return [group.sample("performance") for group in suite.groups[row]]


def _seeds(suite: Suite, row: Row) -> list[list[int]]:
    return [group.seeds for group in suite.groups[row]]


def _labels(suite: Suite, rows: Iterable[Row], title: str) -> Column:
    return Column(
        title, [x.label + caveats.marks(suite.groups[x], suite.comparisons) for x in rows]
    )


def _describe(suite: Suite, row: Row) -> Record:
    """The fields that a record begins with. A setting that differs between sequences is None."""
    groups = suite.groups[row]
    return {
        "sequences": [comparison.label for comparison in suite.comparisons],
        "origin": suite.origin,
        "label": row.label,
        "online": suite.comparisons[0].online,
        **{
            key: value if all(x.method.columns[key] == value for x in groups) else None
            for key, value in groups[0].method.columns.items()
        },
        "computed_in": [group.precisions for group in groups],
        "diverged_seeds": [group.diverged_seeds for group in groups],
        "seeds": _seeds(suite, row),
    }

"""Performance across sequences."""

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.methods import Method
from cl_orl.reporting.statistics import (
    RESAMPLES,
    Array,
    Estimate,
    interquartile_mean,
    probability_of_improvement,
)
from cl_orl.reporting.suites import Suite
from cl_orl.reporting.tables import caveats, context
from cl_orl.reporting.tables.measures import MEASURES, Measure
from cl_orl.reporting.tables.table import Column, Record, Table, spread
from cl_orl.reporting.text import ranges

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
_NOTES = (
    MEASURES["performance"].definition,
    f"Brackets hold 95% intervals from {RESAMPLES:,} resamples of each sequence's seeds. They "
    "need two seeds on every sequence, and are too narrow with only a few.",
)


def iqm(suite: Suite) -> Table:
    estimates = {method: interquartile_mean(_strata(suite, method)) for method in suite.groups}
    methods = _best_first(suite, estimates)
    return Table(
        title=f"Interquartile mean {_across(suite)}",
        columns=[
            *_named(suite, methods, "Strategy"),
            Column.of_intervals(_IQM.heading, [estimates[method] for method in methods], 1),
        ],
        sources=_sources(suite),
        definitions=[_IQM.definition, *_notes(suite)],
        records=[_describe(suite, method) | spread(iqm=estimates[method]) for method in methods],
    )


def improvement(suite: Suite, baseline: str | None) -> Table:
    baselines = suite.lineup.against(baseline)
    estimates = {
        ours: probability_of_improvement(_strata(suite, ours), _strata(suite, theirs))
        for ours, theirs in baselines.items()
    }
    methods = _best_first(suite, estimates)
    return Table(
        title=f"Probability of improvement {_across(suite)}",
        columns=[
            *_named(suite, methods, "Strategy"),
            *_named(suite, [baselines[method] for method in methods], "Baseline"),
            Column.of_intervals(_IMPROVEMENT.heading, [estimates[m] for m in methods], 2),
        ],
        sources=_sources(suite),
        definitions=[_IMPROVEMENT.definition, *_notes(suite)],
        records=[
            _describe(suite, method)
            | {"baseline": suite.lineup.labels[baselines[method]]}
            | {"baseline_seeds": _seeds(suite, baselines[method])}
            | spread(probability=estimates[method])
            for method in methods
        ],
    )


def _notes(suite: Suite) -> list[str]:
    return [*_NOTES, *caveats.notes(list(suite.groups.values()))]


def _best_first(suite: Suite, estimates: dict[Method, Estimate]) -> list[Method]:
    labels = suite.lineup.labels
    return sorted(estimates, key=lambda method: (-estimates[method].value, labels[method]))


def _strata(suite: Suite, method: Method) -> list[Array]:
    return [group.measure("performance") for group in suite.groups[method]]


def _seeds(suite: Suite, method: Method) -> list[list[int]]:
    return [group.seeds for group in suite.groups[method]]


def _across(suite: Suite) -> str:
    return f"across {len(suite.comparisons)} sequences, {suite.comparisons[0].kind}"


def _sources(suite: Suite) -> list[str]:
    """The sentences on where the suite's own runs come from. Its sequences may have others."""
    by_sequence = zip(suite.comparisons, zip(*suite.groups.values(), strict=True), strict=True)
    return [context.sources(Comparison(whole.label, list(part))) for whole, part in by_sequence]


def _named(suite: Suite, methods: list[Method], heading: str) -> list[Column]:
    """Labels and seeds. Seeds that vary are given sequence by sequence."""
    seeds = [list(map(ranges, _seeds(suite, method))) for method in methods]
    return [
        Column(heading, [suite.lineup.labels[m] + caveats.marks(suite.groups[m]) for m in methods]),
        Column("Seeds", [each[0] if len(set(each)) == 1 else "; ".join(each) for each in seeds]),
    ]


def _describe(suite: Suite, method: Method) -> Record:
    return {
        "sequences": [comparison.label for comparison in suite.comparisons],
        "origin": suite.origin,
        "label": suite.lineup.labels[method],
        **method.columns,
        "computed_in": [group.precisions for group in suite.groups[method]],
        "diverged_seeds": [group.diverged_seeds for group in suite.groups[method]],
        "seeds": _seeds(suite, method),
    }

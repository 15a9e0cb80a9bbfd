"""Each strategy less its baseline, seed by seed."""

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.metrics import DEFINITIONS
from cl_orl.reporting.statistics import Estimate, mean
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, TERMS, if_meaningful, recorded
from cl_orl.reporting.tables.table import Table, spread

_SHOWN = ("performance", "forgetting", "zero_shot_transfer")
_PAIRED = (
    "A difference is the strategy's value less the baseline's with the same seed, on the seeds "
    "that both have."
)


def differences(comparison: Comparison, baseline: str | None) -> Table:
    by_method = {group.method: group for group in comparison.groups}
    baselines = comparison.lineup.against(baseline)
    pairs = [(by_method[ours], by_method[theirs]) for ours, theirs in baselines.items()]
    seeds = [sorted({*ours.seeds} & {*theirs.seeds}) for ours, theirs in pairs]
    rows = [_differences(ours, theirs) for ours, theirs in pairs]
    digits, names = context.score_digits(comparison), recorded(_SHOWN, comparison.runs)

    def column(name: str) -> list[Estimate]:
        return [if_meaningful(name, row[name], *x) for row, x in zip(rows, pairs, strict=True)]

    return Table(
        title=f"Paired differences on {comparison.title}",
        columns=[
            context.strategy_column([ours for ours, _ in pairs], comparison, "Strategy"),
            context.strategy_column([theirs for _, theirs in pairs], comparison, "Baseline"),
            context.seed_column(seeds),
            *(MEASURES[name].column(column(name), digits) for name in names),
        ],
        sources=[context.sources(comparison)],
        definitions=[
            _PAIRED,
            context.STUDENT,
            TERMS,
            *(MEASURES[name].definition for name in names),
            *context.marks_explained(comparison),
        ],
        records=[
            context.describe(comparison, ours)
            | {"baseline": theirs.label, "baseline_diverged_seeds": theirs.diverged_seeds}
            | context.counted(shared)
            | spread(**row)
            for (ours, theirs), shared, row in zip(pairs, seeds, rows, strict=True)
        ],
    )


def _differences(group: MethodRuns, baseline: MethodRuns) -> dict[str, Estimate]:
    theirs = {run.seed: run.measures for run in baseline.runs}
    pairs = [(run.measures, theirs[run.seed]) for run in group.runs if run.seed in theirs]
    return {name: mean([a[name] - b[name] for a, b in pairs]) for name in DEFINITIONS}

"""The runs behind the means."""

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.statistics import Estimate
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, TERMS, recorded
from cl_orl.reporting.tables.table import Column, Table


def each_run(comparison: Comparison) -> Table:
    groups = [group for group in comparison.groups for _ in group.runs]
    runs, digits = comparison.runs, context.score_digits(comparison)
    names = recorded(runs[0].measures, runs)
    return Table(
        title=f"Runs on {comparison.title}",
        columns=[
            context.strategy_column(groups, comparison, "Strategy"),
            Column("Seed", [str(run.seed) for run in runs]),
            *(
                MEASURES[n].column([Estimate(run.measures[n]) for run in runs], digits)
                for n in names
            ),
            Column("Result", [str(run.path) for run in runs]),
        ],
        sources=[context.sources(comparison)],
        definitions=[
            TERMS,
            *(MEASURES[name].definition for name in names),
            *context.marks_explained(comparison),
        ],
        records=[
            context.describe(comparison, group)
            | {"seed": run.seed, **run.measures}
            | {"scores": run.scores.tolist(), "path": str(run.path)}
            for group, run in zip(groups, runs, strict=True)
        ],
    )

"""Every metric and cost, with a row for each group of seeds."""

from collections.abc import Hashable

import numpy as np

from cl_orl.reporting.comparisons import Comparison, MethodRuns, sort_into
from cl_orl.reporting.learning import forward_transfer
from cl_orl.reporting.statistics import Estimate, mean
from cl_orl.reporting.tables import context
from cl_orl.reporting.tables.measures import MEASURES, TERMS, if_meaningful, recorded
from cl_orl.reporting.tables.table import Table, spread
from cl_orl.settings import role_of

REFERENCE = "independent"


def summary(comparison: Comparison) -> Table:
    groups = comparison.groups
    transfers = _forward_transfers(comparison)
    rows = [
        {
            name: transfer if name == "forward_transfer" else mean(group.measure(name))
            for name in MEASURES
        }
        for group, transfer in zip(groups, transfers, strict=True)
    ]
    everyone = comparison.contenders
    learners = [row for row in everyone if groups[row] not in comparison.learned_little]
    contenders = {
        "performance": everyone,
        "forgetting": learners,
        "backward_transfer": learners,
        "forward_transfer": everyone,
        "zero_shot_transfer": everyone,
        "memory_bytes": [],
        "peak_bytes": [],
        "train_seconds": [],
    }
    contenders = {name: contenders[name] for name in recorded(contenders, comparison.runs)}
    digits = context.score_digits(comparison)

    def column(name: str) -> list[Estimate]:
        return [if_meaningful(name, row[name], x) for row, x in zip(rows, groups, strict=True)]

    return Table(
        title=f"Metrics on {comparison.title}",
        columns=[
            context.strategy_column(groups, comparison, "Strategy"),
            context.seed_column(group.seeds for group in groups),
            *(
                MEASURES[name].column(column(name), digits, ranked)
                for name, ranked in contenders.items()
            ),
        ],
        sources=[context.sources(comparison)],
        definitions=[
            context.STUDENT,
            context.BEST,
            TERMS,
            *(MEASURES[name].definition for name in contenders),
            *context.marks_explained(comparison),
        ],
        records=[
            context.describe(comparison, group)
            | context.counted(group.seeds)
            | spread(**row)
            | {"learned_little": group in comparison.learned_little}
            for group, row in zip(groups, rows, strict=True)
        ],
    )


def _forward_transfers(comparison: Comparison) -> list[Estimate]:
    usable = comparison.groups if comparison.is_normalised else []
    references = sort_into(
        (group for group in usable if group.method.settings["replay"] == REFERENCE), _conditions
    )
    return [_transfer(group, references.get(_conditions(group), [])) for group in comparison.groups]


def _transfer(group: MethodRuns, references: list[MethodRuns]) -> Estimate:
    runs = [run for reference in references for run in reference.runs]
    if not runs:
        return Estimate()
    ours, theirs = (np.array([run.areas for run in side]) for side in (group.runs, runs))
    return forward_transfer(ours, theirs, paired=group.seeds == [run.seed for run in runs])


def _conditions(group: MethodRuns) -> Hashable:
    """The settings that a group must share with its reference."""
    settings = group.method.settings.items()
    return frozenset((key, value) for key, value in settings if role_of(key).owner != "strategy")

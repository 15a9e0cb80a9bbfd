"""What every table says about its rows and its data."""

from collections.abc import Iterable, Sequence
from typing import Any

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.identity import digest
from cl_orl.reporting.labels import HASH_DIGITS, is_hyperparameter, spelt
from cl_orl.reporting.options import Layout
from cl_orl.reporting.pooling import Design
from cl_orl.reporting.provenance import is_held_out, scale
from cl_orl.reporting.tables import caveats
from cl_orl.reporting.tables.measures import heading
from cl_orl.reporting.tables.table import BOLD, Column, Record, Table
from cl_orl.reporting.text import MANY_TASKS, number, ranges, seeds_named
from cl_orl.settings import role_of

_SPREADS = {
    "ci": "half the width of their 95% confidence interval",
    "se": "their standard error",
    "std": "the standard deviation of the runs",
}


def table_on(
    comparison: Comparison,
    what: str,
    *,
    columns: list[Column],
    caption: Sequence[str],
    definitions: Sequence[str],
    records: list[Record],
) -> Table:
    """A table of one sequence. Its sources and the notes on its rows' marks are added here."""
    caption = [*caption, *caveats.notes([[group] for group in comparison.groups], [comparison])]
    return Table(
        title=f"{what} on {comparison.title}",
        subject=comparison.title,
        columns=columns,
        caption=caption,
        sources=[sources(comparison)],
        definitions=[*caption, *definitions],
        records=records,
    )


def sources(comparison: Comparison) -> str:
    """The data's origin, hashes and scale, and what the runs were made with."""
    runs, datasets = comparison.runs, comparison.datasets
    tasks = zip(comparison.tasks, datasets, strict=True)
    hashes = ", ".join(f"{task} ({data['sha256'][:HASH_DIGITS]})" for task, data in tasks)
    if len(datasets) > MANY_TASKS:
        together = digest([data["sha256"] for data in datasets])[:HASH_DIGITS]
        hashes = f"{len(datasets)} tasks from {comparison.tasks[0]} on ({together} together)"
    versions = [run.provenance["versions"] for run in runs]
    sentences = [
        f"Tasks of {comparison.spellings[0]}, with the hashes of their {comparison.origin} data: "
        f"{hashes}.",
        scale(datasets) if comparison.is_scored else "A task without a simulator has no scores.",
        f"Learned by {_all(run.settings['algo'] for run in runs)} in {comparison.budget}, "
        f"on {_all(run.provenance['hardware'] for run in runs)}, with "
        f"cl-orl {_all(version.get('cl_orl', 'unknown') for version in versions)} and "
        f"MuJoCo {_all(version.get('mujoco', 'unknown') for version in versions)}.",
        caveats.precision_note(comparison.groups),
        _order_note(comparison),
    ]
    if shared := comparison.lineup.shared:
        sentences.append(f"Settings, where they apply: {shared}.")
    unnamed = ((group.label, _hyperparameters(group, comparison)) for group in comparison.groups)
    sentences += [f"{label} has {spelt(settings)}." for label, settings in unnamed if settings]
    return " ".join(filter(None, sentences))


def _hyperparameters(group: MethodRuns, comparison: Comparison) -> dict[str, Any]:
    """Those that its label lacks: all of its strategy's, and its learner's where others differ."""
    method, lineup = group.method, comparison.lineup
    own = {
        key: value
        for key, value in method.printed.items()
        if is_hyperparameter(key) and role_of(key).owner == "strategy" and value is not None
        if key not in lineup.names[method].details
    }
    return own | dict(lineup.unnamed[method])


def _all(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def _order_note(comparison: Comparison) -> str:
    pooled = [group for group in comparison.groups if len(group.design.orders) > 1]
    if not pooled or not comparison.is_scored:
        return ""
    spans = {group: group.sample("performance").order_range for group in pooled}
    most = max(spans, key=spans.__getitem__)
    return (
        f"Between {len(comparison.orders)} task orders, a row's performance differs by up to "
        f"{number(spans[most])}, for {most.label}."
    )


def spread_note(designs: Sequence[Design], layout: Layout, *, per_order: bool = False) -> str:
    """What the numbers are means over, and what follows them."""
    has_spread = any(len(design.seeds) > 1 for design in designs)
    runs = _seeds_named(designs) if per_order else runs_named(designs)
    return f"Means over {runs}{f', ± {_SPREADS[layout.spread]}' * has_spread}."


def runs_named(designs: Sequence[Design]) -> str:
    """Such as `3 task orders and seeds 0-4`, or `3 to 5 seeds` where rows differ."""
    orders = [len(design.orders) for design in designs]
    return f"{_span(orders)} task orders and " * (max(orders) > 1) + _seeds_named(designs)


def _seeds_named(designs: Sequence[Design]) -> str:
    seeds = {tuple(design.seeds) for design in designs}
    return seeds_named(*seeds) if len(seeds) == 1 else f"{_span(map(len, seeds))} seeds"


def _span(counts: Iterable[int]) -> str:
    rising = sorted(counts)
    return " to ".join(map(str, dict.fromkeys((rising[0], rising[-1]))))


def bold_note(columns: Sequence[Column]) -> list[str]:
    marked = [column for column in columns if column.best]
    if any("±" in cell for column in marked for cell in column.cells):
        return [f"{BOLD} the best, and any that a t test at the 5% level cannot tell from it."]
    return [f"{BOLD} the best value, which one seed cannot test."] if marked else []


def strategy_column(
    groups: Sequence[MethodRuns], comparison: Comparison, layout: Layout, title: str = ""
) -> Column:
    labels = {group: group.label + caveats.marks([group], [comparison]) for group in set(groups)}
    return Column(title or heading("strategy", layout), [labels[group] for group in groups])


def design_columns(designs: Sequence[Design]) -> list[Column]:
    """Each row's seeds, unless all have the same: then the notes name them."""
    seeds = [ranges(design.seeds) for design in designs]
    return [Column("Seeds", seeds)] if len(set(seeds)) > 1 else []


def describe(comparison: Comparison, group: MethodRuns) -> Record:
    """The fields that a record of this group begins with."""
    return {
        "dataset": comparison.name,
        "sequence": comparison.label,
        "origin": comparison.origin,
        "label": group.label,
        "measure": "action fit" if is_held_out(comparison.datasets) else "score",
        "online": comparison.online,
        **group.method.columns,
        "computed_in": group.precisions,
        "diverged_seeds": group.diverged_seeds,
    }


def counted(design: Design) -> Record:
    counts = {"n_runs": len(design.trials), "n_orders": len(design.orders)}
    return counts | {"n_seeds": len(design.seeds), "seeds": design.seeds}

"""What a reader must know before comparing a row: marks on its label, and notes on the marks."""

from collections.abc import Iterator, Sequence

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.labels import is_hyperparameter
from cl_orl.reporting.text import seeds_named

_LEARNED_LITTLE, _MIXED, _REHEARSES_MORE = "†", "‡", "§"


def marks(
    groups: Sequence[MethodRuns], comparisons: Sequence[Comparison], *, of_forgetting: bool = True
) -> str:
    """What follows the label of a row that has these groups, which belong to these sequences.

    `of_forgetting` is whether the table is one that ranks forgetting.
    """
    text = f" {_LEARNED_LITTLE}" * (of_forgetting and _learned_little(groups, comparisons))
    text += f" {_MIXED}" * _mixes_precisions(groups)
    text += f" {_REHEARSES_MORE}" * any(group.rehearses_more for group in groups)
    text += " [told its task]" * any(map(_is_told_its_task, groups))
    text += " [fewer orders]" * _lacks_orders(groups, comparisons)
    if diverged := sorted({seed for group in groups for seed in group.diverged_seeds}):
        text += f" [{seeds_named(diverged)} diverged]"
    return text


def notes(
    rows: Sequence[Sequence[MethodRuns]],
    comparisons: Sequence[Comparison],
    *,
    of_forgetting: bool = True,
) -> Iterator[str]:
    """Sentences on the marks of these rows, and on what else sets them apart."""
    groups = [group for row in rows for group in row]
    short = [each.label for each in comparisons if _learned_little(groups, [each])]
    if short and of_forgetting:
        where = f" of {' or '.join(short)}" * (len(comparisons) > 1)
        yield (
            f"{_LEARNED_LITTLE} Learned too little of some task{where} to be ranked on "
            f"forgetting{' there' * bool(where)}."
        )
    if any(map(_mixes_precisions, rows)):
        yield f"{_MIXED} Mixes bfloat16 with float32 arithmetic, which rounds differently."
    greedy = [group for group in groups if group.rehearses_more]
    for label, own in sort_into(greedy, lambda group: group.label).items():
        most = max(own, key=lambda group: group.rehearsed_rows)
        usual = most.method.settings.get("replay_batch")
        yield (
            f"{_REHEARSES_MORE} {label} rehearses up to {most.rehearsed_rows:,.0f} rows an update, "
            + (f"where replay_batch is {usual:,}." if usual else "whatever replay_batch is.")
        )
    if _lacks_orders(groups, comparisons):
        yield "A row with fewer task orders than others is never marked as the best."
    if any(group.diverged_seeds for group in groups):
        yield (
            "A seed that diverged has no scores. Its row counts only the other seeds, which "
            "flatters it, so it is never marked as the best."
        )
    if any(map(_has_own_hyperparameters, comparisons)) or any(map(_is_tuned_apart, rows)):
        yield "Hyperparameters differ between methods or sequences."


def _learned_little(groups: Sequence[MethodRuns], comparisons: Sequence[Comparison]) -> bool:
    return any(group in each.learned_little for each in comparisons for group in groups)


def _mixes_precisions(groups: Sequence[MethodRuns]) -> bool:
    return len({name for group in groups for name in group.precisions}) > 1


def _lacks_orders(groups: Sequence[MethodRuns], comparisons: Sequence[Comparison]) -> bool:
    return any(
        len(group.design.orders) < len(each.orders) and group in each.groups
        for each in comparisons
        for group in groups
    )


def _has_own_hyperparameters(comparison: Comparison) -> bool:
    return any(comparison.lineup.unnamed[group.method] for group in comparison.groups)


def _is_tuned_apart(row: Sequence[MethodRuns]) -> bool:
    first = row[0].method.settings.items()
    return any(
        is_hyperparameter(key) for x in row[1:] for key, _ in x.method.settings.items() ^ first
    )


def _is_told_its_task(group: MethodRuns) -> bool:
    """Whether this is `independent`, which is told its task even with a single head."""
    settings = group.runs[0].settings
    return (settings["replay"], settings.get("heads")) == ("independent", "single")


def precision_note(groups: Sequence[MethodRuns]) -> str:
    """The precision of the runs and, unless they all had one, which runs had the rarer ones."""
    runs = [(group, run) for group in groups for run in group.runs]
    by_precision = sort_into(runs, lambda pair: " then ".join(pair[1].precisions))
    usual, *others = sorted(by_precision, key=lambda name: (-len(by_precision[name]), name))
    exceptions = [
        f"{group.label}, {seeds_named(sorted({run.seed for _, run in own}))}, in {name}"
        for name in others
        for group, own in sort_into(by_precision[name], lambda pair: pair[0]).items()
    ]
    return f"Computed in {usual}{', but for ' * bool(others)}{'; '.join(exceptions)}."

"""What a reader must know before comparing a row: marks on its label, and notes on the marks."""

from collections.abc import Iterator, Sequence

from cl_orl.reporting.comparisons import MethodRuns, sort_into
from cl_orl.reporting.text import seeds_named

_MIXED, _REHEARSES_MORE = "‡", "§"


def marks(groups: Sequence[MethodRuns]) -> str:
    """What follows the label of a row that pools these groups."""
    text = f" {_MIXED}" * (len({name for group in groups for name in group.precisions}) > 1)
    text += f" {_REHEARSES_MORE}" * any(group.rehearses_more for group in groups)
    text += " [told its task]" * any(map(_is_told_its_task, groups))
    if diverged := sorted({seed for group in groups for seed in group.diverged_seeds}):
        text += f" [{seeds_named(diverged)} diverged]"
    return text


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
        f"{group.label}, {seeds_named([run.seed for _, run in own])}, in {name}"
        for name in others
        for group, own in sort_into(by_precision[name], lambda pair: pair[0]).items()
    ]
    return f"Computed in {usual}{', but for ' * bool(others)}{'; '.join(exceptions)}."


def notes(rows: Sequence[Sequence[MethodRuns]]) -> Iterator[str]:
    """Sentences on the marks of these rows, each of which pools some groups."""
    if any(_MIXED in marks(row) for row in rows):
        yield f"{_MIXED} Mixes bfloat16 with float32 arithmetic, which rounds differently."
    groups = [group for row in rows for group in row]
    for group in groups:
        if group.rehearses_more:
            settings = group.runs[0].settings
            usual = settings.get("replay_batch")
            yield (
                f"{_REHEARSES_MORE} On {settings['dataset']}, {group.label} rehearses up to "
                f"{group.rehearsed_rows:,.0f} rows an update, "
                + (f"where replay_batch is {usual:,}." if usual else "whatever replay_batch is.")
            )
    if any(group.diverged_seeds for group in groups):
        yield (
            "A seed that diverged has no scores. Its row counts only the other seeds, which "
            "flatters it, so it is never marked as the best."
        )

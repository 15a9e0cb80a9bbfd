"""What every table says about its rows and its data."""

from collections.abc import Iterable, Sequence

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.identity import digest
from cl_orl.reporting.labels import HASH_DIGITS
from cl_orl.reporting.provenance import is_held_out, scale
from cl_orl.reporting.tables import caveats
from cl_orl.reporting.tables.table import Column, Record
from cl_orl.reporting.text import MANY_TASKS, ranges

STUDENT = "Numbers are means over seeds ± half their 95% Student's t interval. One seed has none."
BEST = "The best mean of a column is marked, whether or not intervals overlap."
_MARK = "†"
_LEARNED_LITTLE = (
    f"{_MARK} Learned too little of some task for its forgetting to mean much, so it is not "
    "ranked on forgetting or backward transfer."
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
        f"Tasks of {comparison.label}, with the hashes of their {comparison.origin} data: "
        f"{hashes}.",
        scale(datasets) if comparison.is_scored else "A task without a simulator has no scores.",
        f"Learned by {_all(run.settings['algo'] for run in runs)} in {comparison.budget}, "
        f"on {_all(run.provenance['hardware'] for run in runs)}, with "
        f"cl-orl {_all(version.get('cl_orl', 'unknown') for version in versions)} and "
        f"MuJoCo {_all(version.get('mujoco', 'unknown') for version in versions)}.",
        caveats.precision_note(comparison.groups),
    ]
    if shared := comparison.lineup.shared:
        sentences.append(f"Settings, where they apply: {shared}.")
    return " ".join(sentences)


def _all(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def score_digits(comparison: Comparison) -> int:
    """The decimals of a score. Raw returns get more, since they may be success rates."""
    return 1 if comparison.is_normalised else 2


def strategy_column(groups: Sequence[MethodRuns], comparison: Comparison, heading: str) -> Column:
    marks = dict.fromkeys(comparison.learned_little, f" {_MARK}")
    return Column(
        heading, [group.label + marks.get(group, "") + caveats.marks([group]) for group in groups]
    )


def marks_explained(comparison: Comparison) -> list[str]:
    notes = list(caveats.notes([[group] for group in comparison.groups]))
    return [_LEARNED_LITTLE, *notes] if comparison.learned_little else notes


def seed_column(seeds: Iterable[Sequence[int]]) -> Column:
    return Column("Seeds", list(map(ranges, seeds)))


def describe(comparison: Comparison, group: MethodRuns) -> Record:
    """The fields that a record of this group begins with."""
    return {
        "dataset": comparison.name,
        "sequence": comparison.label,
        "origin": comparison.origin,
        **({"measure": "action fit"} if is_held_out(comparison.datasets) else {}),
        "label": group.label,
        **group.method.columns,
        "computed_in": group.precisions,
        "diverged_seeds": group.diverged_seeds,
    }


def counted(seeds: list[int]) -> Record:
    return {"n_seeds": len(seeds), "seeds": seeds}

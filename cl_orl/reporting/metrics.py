"""Continual-learning metrics, as functions of a score matrix."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

DEFINITIONS = {
    "performance": ("higher", "mean final score over all T tasks"),
    "forgetting": ("lower", "just learned - final, over the first T-1"),
    "max_forgetting": ("lower", "best earlier - final, over the first T-1"),
    "backward_transfer": ("higher", "final - just learned, over the first T-1"),
    "zero_shot_transfer": ("higher", "just before - untrained, over the last T-1"),
}
"""Each metric's better direction, and its meaning."""


def metrics(scores: Sequence[Sequence[float | None]]) -> dict[str, float | None]:
    """The metrics of a (T+1) x T matrix whose row 0 is before training and row i after task i.

    With one task there is nothing to forget or transfer, and those metrics are None. All
    are None if a task has no final score. Zero-shot transfer is None unless tasks were scored
    before they were learned, and the maximal forgetting unless they were after every later one.
    """
    result: dict[str, float | None] = dict.fromkeys(DEFINITIONS)
    untrained, *after = ({j: x for j, x in enumerate(row) if x is not None} for row in scores)
    final = after[-1]
    if len(final) < len(after):
        return result
    result["performance"] = fmean(final.values())
    if earlier := range(len(after) - 1):
        result["forgetting"] = fmean(after[j][j] - final[j] for j in earlier)
        result["backward_transfer"] = fmean(final[j] - after[j][j] for j in earlier)
    if earlier and all(j in row for j in earlier for row in after[j:]):
        result["max_forgetting"] = fmean(
            max(row[j] for row in after[j:-1]) - final[j] for j in earlier
        )
    if earlier and untrained:
        result["zero_shot_transfer"] = fmean(after[j][j + 1] - untrained[j + 1] for j in earlier)
    return result


def is_meaningful(metric: str, settings: Mapping[str, Any]) -> bool:
    """Whether to show it for such a run. Zero-shot transfer would score an untrained head."""
    if metric == "max_forgetting":
        return settings.get("eval_tasks") != "latest"
    return metric != "zero_shot_transfer" or settings.get("heads") != "per_task"

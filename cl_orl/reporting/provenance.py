"""Where a run's data and its scale of scores come from, in words."""

from collections.abc import Sequence

from cl_orl.reporting.identity import Settings
from cl_orl.tasks.facts import Origin, Scale

_ORIGINS: dict[Origin, str] = {
    "generated": "generated",
    "official": "official",
    "file": "user-supplied",
    "none": "no",
}
_SCALES: dict[Scale, str] = {
    "measured": "as cl-orl measured them",
    "measured_idle": "as cl-orl measured them",
    "d4rl": "by D4RL's references",
    "minari": "by Minari's references",
    "given": "by the sequence file's references",
}


def origin(datasets: Sequence[Settings]) -> str:
    return " and ".join(sorted({_ORIGINS[dataset["origin"]] for dataset in datasets}))


def has_idle_zero(datasets: Sequence[Settings]) -> bool:
    """Whether doing nothing scores 0 on any of these tasks, and random actions less."""
    return any((each["references"] or {}).get("source") == "measured_idle" for each in datasets)


def is_held_out(datasets: Sequence[Settings]) -> bool:
    """Whether these tasks were scored by their action fit on held-out rows."""
    return any(each.get("held_out") for each in datasets)


def scale(datasets: Sequence[Settings]) -> str:
    """What the scores mean, in a sentence or three."""
    if is_held_out(datasets):
        return (
            "Figures are action fits, and not returns: the percentage of the held-out actions' "
            "variance that the policy explains. 0 is as good as their mean, and 100 is exact."
        )
    sources = dict.fromkeys(each["references"]["source"] for each in datasets if each["references"])
    sentences = [] if sources else ["Scores are raw returns, for want of reference returns."]
    if of_returns := dict.fromkeys(_SCALES[source] for source in sources if source != "success"):
        zero = "the better of random and idle," if has_idle_zero(datasets) else "random"
        sentences.append(f"0 is {zero} and 100 expert, {' and '.join(of_returns)}.")
    if "success" in sources:
        where = "Where a task reports success, scores" if of_returns else "Scores"
        sentences.append(f"{where} are success rates in percent.")
    if any(each.get("is_metaworld_v2") for each in datasets):
        sentences.append("This is Meta-World v2 data, scored in the v3 simulator.")
    return " ".join(sentences)

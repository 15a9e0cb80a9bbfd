"""Noticing that a run learned a task far less well than its data shows to be possible."""

from collections.abc import Iterator

from cl_orl.reporting.result import Result
from cl_orl.tasks.facts import scored_measure

_FAR_BELOW = 0.2
"""A share of the way from a score of 0 to one of 100."""
_FAR_BELOW_IN_SUCCESS = 0.3
"""Of the success rate, which a few dozen episodes measure to within about 0.1."""
_FAR_BELOW_UNSCALED = 0.3
"""Without references, a share of the way from the untrained return to the data's."""
_MOST_NAMED = 3


def shortfall_note(result: Result) -> Iterator[str]:
    """A paragraph that names such tasks and the likely remedy, if there are any."""
    short = [task for task in range(len(result.tasks)) if _falls_short(result, task)]
    if not short:
        return
    names = ", ".join(result.tasks[task] for task in short[:_MOST_NAMED])
    if len(short) > _MOST_NAMED:
        names += f" and {len(short) - _MOST_NAMED} more"
    yield f"Just after learning {names}, it scored far below the data. {_remedy(result, short)}"


def _falls_short(result: Result, task: int) -> bool:
    dataset, learned = result.provenance["datasets"][task], result.returns[task + 1][task]
    if learned is None or dataset["origin"] == "none":
        return False
    if scored_measure(dataset["references"]) == "success":
        rate = (result.scores[task + 1][task] or 0.0) / 100
        return bool((dataset.get("success_rate") or 0.0) - rate > _FAR_BELOW_IN_SUCCESS)
    if not dataset.get("has_rewards", True):
        return False
    gap: float = dataset["mean_return"] - learned
    if scale := dataset["references"]:
        return bool(gap > _FAR_BELOW * (scale["expert"] - scale["random"]))
    untrained = result.returns[0][task]
    if untrained is None:
        return False
    return bool(0 < _FAR_BELOW_UNSCALED * (dataset["mean_return"] - untrained) < gap)


def _remedy(result: Result, short: list[int]) -> str:
    """If the first task was learned, the strategy is the likelier cause, or else the learner."""
    config = result.config
    if 0 not in short and config["replay"] not in ("none", "independent"):
        if config.get("heads") == "single":
            return "One head may not suit these tasks together: try --set heads=one_hot."
        keys = [key for key in config if key.startswith("replay.") and key.endswith(".alpha")]
        keys += ["replay_alpha"] * (config.get("replay_alpha") is not None)
        step = f"lower {' or '.join(keys)}" if keys else "compare it with --replay independent"
        return f"The strategy may leave too little room for new tasks: {step}."
    more = f"It probably needs more than {config['steps']:,} updates a task: raise --steps."
    if config["algo"] in ("bc", "diffusion_bc"):
        return more
    return f"{more} If --algo bc does better in as many, the critic is misleading the policy."

"""The settings that the learners' papers chose for each D4RL dataset, for the `paper` preset."""

from collections.abc import Sequence
from typing import Any

from cl_orl.data.catalogue import d4rl_files
from cl_orl.settings import STEP_COST
from cl_orl.tasks.sequence_file import TaskEntry

_RUNNERS = [
    f"{robot}-{quality}"
    for robot in ("halfcheetah", "hopper", "walker2d")
    for quality in ("medium", "medium-replay", "medium-expert")
]
_MAZES = [
    f"antmaze-{maze}"
    for maze in (
        *("umaze", "umaze-diverse"),
        *("medium-play", "medium-diverse"),
        *("large-play", "large-diverse"),
    )
]
_GENERATED_MAZES = {"antmaze:1": "antmaze-medium-play", "antmaze:2": "antmaze-large-play"}


def _by_dataset(datasets: list[str], values: Any) -> dict[str, Any]:
    """Pair the datasets with a list of values, or all with the same one."""
    each = values if isinstance(values, list) else [values] * len(datasets)
    return dict(zip(datasets, each, strict=True))


def _table(runners: dict[str, Any], mazes: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By setting, its value for each dataset that has one."""
    table = {key: _by_dataset(_RUNNERS, values) for key, values in runners.items()}
    for key, values in mazes.items():
        table[key] = table.get(key, {}) | _by_dataset(_MAZES, values)
    return table


def _clipping(norms: list[int]) -> dict[str, Any]:
    return {f"algo.{name}_optim_factory.clip_grad_norm": norms for name in ("actor", "critic")}


_PUBLISHED = {
    "iql": _table({}, STEP_COST | {"algo.expectile": 0.9, "algo.weight_temp": 10.0}),
    "mopo": _table(
        {
            "algo.lam": [0.5, 0.5, 2.5, 5, 2.5, 5, 0.5, 2.5, 2.5],
            "algo.rollout_horizon": [5, 5, 5, 5, 5, 5, 5, 1, 1],
        },
        {},
    ),
    "combo": _table(
        {
            "algo.conservative_weight": [0.5, 0.5, 5, 5, 0.5, 5, 5, 0.5, 5],
            "algo.rollout_horizon": [5, 5, 5, 5, 5, 5, 1, 1, 1],
        },
        {},
    ),
    "diffusion_ql": _table(
        _clipping([9, 2, 7, 9, 4, 5, 1, 4, 5]),
        _clipping([2, 3, 2, 1, 10, 7])
        | {
            "steps": 1_000_000,
            "reward_scale": 4.0,
            "reward_shift": -2.0,
            "algo.q_weight": [0.5, 2, 2, 3, 4.5, 3.5],
            "algo.n_backup_actions": [1, 10, 10, 10, 10, 10],
            "algo.actor_learning_rate": [3e-4, 3e-4, 1e-3, 3e-4, 3e-4, 3e-4],
        },
    ),
    "fql": _table({}, STEP_COST | {"algo.alpha": [10, 10, 10, 10, 3, 3]}),
    "diffusion_dice": _table(
        {"algo.guidance_scale": [4, 4, 2] * 3},
        STEP_COST
        | {
            "algo.guidance_scale": [1, 1, 2, 2, 4, 4],
            "algo.selection": "softmax",
            "algo.n_selection_critics": 0,
        },
    ),
    "gmpo": _table(
        {
            "algo.beta": [8, 4, 1, 16, 6, 1, 8, 8, 1],
            "algo.max_weight": [100, 400, 100, 1000, 100, 100, 100, 10_000, 100],
        },
        STEP_COST | {"algo.expectile": 0.9, "algo.beta": [8, 16, 12, 12, 16, 4]},
    ),
}


def published_settings(learner: str, entries: Sequence[TaskEntry]) -> dict[str, Any]:
    """What this learner's paper sets for these tasks' datasets, where it is the same for all."""
    datasets, settings = set(map(_dataset, entries)), {}
    for key, by_dataset in _PUBLISHED.get(learner, {}).items():
        values = {by_dataset.get(dataset) for dataset in datasets}
        if len(values) == 1 and None not in values:
            settings[key] = values.pop()
    return settings


def _dataset(entry: TaskEntry) -> str:
    """The D4RL dataset that an entry has or that its generated data is like, without a version."""
    if isinstance(entry.data, str) and entry.data.lower() in d4rl_files():
        return entry.data.lower().rpartition("-v")[0]
    family = (entry.task or "").partition(":")[0]
    if family in ("antmaze", "ant_umaze"):
        return _GENERATED_MAZES.get(str(entry.task), "antmaze-umaze")
    return f"{family}-{entry.generate}".replace("_", "-")

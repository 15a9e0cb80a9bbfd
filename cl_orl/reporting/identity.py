"""What makes two runs the same run, and whose each of those settings is."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

Settings = Mapping[str, Any]

USUAL = {
    "replay_critic": True,
    "replay_model": False,
    "n_begin_steps": 0,
    "reward_scale": 1.0,
    "reward_shift": 0.0,
    "precision": "auto",
}
"""Settings that older results lack, with the values that those runs had."""
DATA_KEYS = ("dataset", "tasks", "data_sha256", "environment_sha256")
_STRATEGY_KEY = re.compile(r"memory|(replay|select)([._ ].*)?")


def identity(
    config: Settings, datasets: Sequence[Settings], plugins: Mapping[str, str]
) -> dict[str, Any]:
    """A run's scientific settings and hashes. A preset is only a name for other settings."""
    usual = [key for key, value in USUAL.items() if config.get(key) in (None, value)]
    settings = {key: value for key, value in config.items() if key not in ("preset", *usual)}
    # Measured references follow from the environment, and may differ in their last digits.
    scales = [dataset["references"] for dataset in datasets]
    scales = [scale if scale and scale["source"] != "measured" else None for scale in scales]
    settings["data_sha256"] = [dataset["sha256"] for dataset in datasets]
    settings["environment_sha256"] = digest([[data["environment"] for data in datasets], scales])
    return settings | {f"{option} code_sha256": value for option, value in plugins.items()}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def belongs_to_strategy(key: str) -> bool:
    return _STRATEGY_KEY.fullmatch(key) is not None

"""What makes two runs the same run."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from cl_orl.settings import OMITTED_DEFAULTS, role_of
from cl_orl.tasks.facts import MEASURED

Settings = Mapping[str, Any]

DATA_KEYS = ("dataset", "tasks", "data_sha256", "environment_sha256")


def identity(
    config: Settings, datasets: Sequence[Settings], plugins: Mapping[str, str], code: Settings
) -> dict[str, Any]:
    """The settings that can change a run's numbers, and the hashes of its data and code.

    The last three arguments are those entries of a result's `provenance`.
    """
    settings = {key: value for key, value in config.items() if _identifies(key, value)}
    # Measured references follow from the environment, and may differ in their last digits.
    scales = [dataset["references"] for dataset in datasets]
    scales = [scale if scale and scale["source"] not in MEASURED else None for scale in scales]
    settings["data_sha256"] = [dataset["sha256"] for dataset in datasets]
    simulators = [[data["environment"] for data in datasets], scales]
    simulators += [code["environments"]] if "environments" in code else []
    descriptions = [dataset.get("description") for dataset in datasets]  # A strategy may read them.
    simulators += [descriptions] if any(descriptions) else []
    simulators += [config["held_out"]] if config.get("held_out") else []  # They score in its place.
    settings["environment_sha256"] = digest(simulators)
    settings |= {"revision": code["revision"]} if "revision" in code else {}
    hashes = {**plugins, "cl_orl": code["edits"]} if "edits" in code else plugins
    return settings | {f"{owner} code_sha256": value for owner, value in hashes.items()}


def as_first_released(own: Settings, code: Settings) -> dict[str, Any]:
    """The identity that cl-orl 0.1.0 gave the same run, if it could identify its plug-ins.

    It hashed their text, and did not record attributes that are tuples, lists or None.
    """
    hashes = {f"{option} code_sha256": x for option, x in code.get("text_hashes", {}).items()}
    newer = code.get("newer_settings", ())
    return {key: hashes.get(key, value) for key, value in own.items() if key not in newer}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _identifies(key: str, value: Any) -> bool:
    when = role_of(key).identity
    if when == "unless default":
        return value not in (None, OMITTED_DEFAULTS[key])
    return when == "always"

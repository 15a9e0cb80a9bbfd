"""The simulator of a Minari dataset.

Its stored spec names Python code to import, and comes from a download. So only its id, arguments
and time limit are used, and only if that id is registered already.
"""

import logging
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium

from cl_orl.errors import UsageError

log = logging.getLogger(__name__)

_OVERRIDE = 'Name an environment yourself, with "env" beside "data" in a sequence file.'
# These only watch, and change nothing that a policy meets.
_WATCHERS = {
    "Monitor",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "DataCollector",
    "DataCollectorV0",
}


def environment_of(metadata: dict[str, Any]) -> tuple[str, dict[str, Any], int | None] | None:
    """The id, arguments and time limit to evaluate with, if that simulator is installed."""
    collected = metadata.get("env_spec") or {}
    spec, label = metadata.get("eval_env_spec") or collected, metadata.get("dataset_id")
    if not spec:
        return None
    name, kwargs = str(spec.get("id")), dict(spec.get("kwargs") or {})
    if _walls(collected) != _walls(spec):
        log.warning("%s is evaluated in a maze with other walls than it was collected in.", label)
    for wrapper in (wrapper.get("name") for wrapper in spec.get("additional_wrappers") or []):
        if wrapper not in _WATCHERS:
            raise UsageError(
                f"{label} was recorded through the wrapper {wrapper}, which cl-orl does not "
                f"rebuild. {_OVERRIDE}"
            )
        log.info("%s was recorded through the wrapper %s, which is left out.", label, wrapper)
    if str(spec.get("entry_point")).startswith("gymnasium_robotics.") and find_spec(
        "gymnasium_robotics"
    ):
        import_module("gymnasium_robotics")
    if name not in gymnasium.registry:
        needs = ", ".join(map(str, metadata.get("requirements") or ["its package"]))
        log.warning("%s, the simulator of %s, needs %s. %s", name, label, needs, _OVERRIDE)
        return None
    kwargs.pop("render_mode", None)
    return name, kwargs, spec.get("max_episode_steps")


def _walls(spec: dict[str, Any]) -> list[list[bool]]:
    return [[cell == 1 for cell in row] for row in (spec.get("kwargs") or {}).get("maze_map") or []]

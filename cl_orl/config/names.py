"""Names and keys in their standard spelling, so that `ORL` and `orl` make the same run."""

from collections.abc import Mapping
from typing import Any

from cl_orl.config.plugins import stacked
from cl_orl.config.registry import BEST, D3RLPY_PREFIX, LEARNERS, SELECTORS, STRATEGIES
from cl_orl.config.spelling import usual_name

TYPE = ".type"
"""How the key ends that chooses a class, such as an encoder, and so brings further settings."""
_REGISTRIES = {"algo": LEARNERS, "replay": STRATEGIES, "select": SELECTORS}
_WITH_CAPITALS = ("T_max",)
"""The fields of built-in and d3rlpy configs that are not in lower case."""


def usual_choice(option: str, choice: Any) -> Any:
    """The standard spelling of `--algo`, `--replay` or `--select`. A file or a class is kept."""
    if option != "replay" or not isinstance(choice, str | list | tuple):
        return _usual_part(option, choice)
    parts = [_usual_part(option, part) for part in stacked(choice)]
    return "+".join(parts) if isinstance(choice, str) else parts if choice else choice


def usual_setting(key: str, value: Any, choices: Mapping[str, Any]) -> tuple[str, Any]:
    """One `--set` in its standard spelling. `choices` has the run's `algo`, `replay`, `select`.

    The names that a user's class declares may have capitals, so they are left as they are.
    """
    option, dot, rest = key.partition(".")
    option = option.lower()
    if option in _REGISTRIES and not _is_built_in(option, choices):
        return option + dot + rest, value
    key = ".".join(usual_name(part, _WITH_CAPITALS) for part in key.lower().split("."))
    return key, _lowered(value) if key.endswith(TYPE) else value


def _usual_part(option: str, part: Any) -> Any:
    if not isinstance(part, str):
        return part
    if option == "algo" and part.lower().startswith(D3RLPY_PREFIX):
        return D3RLPY_PREFIX + part[len(D3RLPY_PREFIX) :]
    if option == "replay" and part.lower() == "best":
        return BEST
    return usual_name(part, _REGISTRIES[option].entries)


def _is_built_in(option: str, choices: Mapping[str, Any]) -> bool:
    if option == "select" and choices["select"] is None:
        option = "replay"  # The strategy names its selector.
    return all(
        isinstance(part, str)
        and (part in _REGISTRIES[option].built_in or part.startswith(D3RLPY_PREFIX))
        for part in stacked(usual_choice(option, choices[option]))
    )


def _lowered(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_lowered, value))
    return value.lower() if isinstance(value, str) else value

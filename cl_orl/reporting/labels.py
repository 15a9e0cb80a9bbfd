"""Names for rows and sequences, made of what tells them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from cl_orl.reporting.identity import Settings, digest
from cl_orl.reporting.text import printable
from cl_orl.settings import option_of, role_of

HASH_DIGITS = 8
USUAL_SELECTORS = {"oer": "mbes", "distill": "prototypes"}
"""Of the built-in strategies whose default is not `random_transition`."""
_PLUGIN_FILE = re.compile(r"[^+]*\.py:")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name with `file.py:Class` as `Class`, unless two of them would then be the same."""
    short = {name: _PLUGIN_FILE.sub("", name) for name in names}
    counts = Counter(short.values())
    return {name: new if counts[new] == 1 else name for name, new in short.items()}


def is_hyperparameter(key: str) -> bool:
    """Whether this is a learner's, strategy's or selector's own setting, such as one may tune."""
    return key == "replay_alpha" or (option_of(key) is not None and not key.endswith("_sha256"))


def telling_keys(methods: Sequence[Settings]) -> list[list[str]]:
    """For each method, the settings in which it differs from one that it might be taken for.

    Those are the methods that have the setting in the same sense: two learners' `algo.alpha`
    are not compared, but their `steps` are.
    """
    values: dict[Hashable, set[Hashable]] = defaultdict(set)
    keys = {key for method in methods for key in method} - {"algo", "replay"}
    for method in methods:
        for key in keys:
            for scope in _peer_groups(key, method):
                values[key, scope].add(method.get(key))

    def tells(key: str, method: Settings) -> bool:
        if role_of(key).label == "always":
            return True
        # A strategy's name implies its own selector, unless it also ran with another.
        implied = key == "select" and method[key] == USUAL_SELECTORS.get(
            method["replay"], "random_transition"
        )
        return any(
            len(values[key, s]) > 1 for s in _peer_groups(key, method)[: 1 if implied else None]
        )

    return [[key for key in method if tells(key, method)] for method in methods]


def _peer_groups(key: str, method: Settings) -> list[Hashable]:
    """The sets of methods among which this one's setting is compared, the narrowest first."""
    if option := option_of(key):
        return [method.get(option)]
    role, namesakes = role_of(key), (method["algo"], method["replay"])
    # A strategy's setting is missing where it is unused, and `select` may name the strategy itself.
    is_optional = role.owner == "strategy" and role.identity == "always"
    is_unused = is_optional and method.get(key) in (None, method["replay"])
    return [namesakes] if is_unused or role.label == "within a method" else [namesakes, "all"]


def sequence_label(sequence: Settings, sequences: Sequence[Settings]) -> str:
    """Its name, and as little else as sets it apart from others of that name."""
    namesakes = [other for other in sequences if other["dataset"] == sequence["dataset"]]
    details = {}
    for key in ("tasks", "data_sha256", "environment_sha256", "zero", "online"):
        if any(other[key] != sequence[key] for other in namesakes):
            details[key] = digest(sequence[key]) if key == "data_sha256" else sequence[key]
            namesakes = [other for other in namesakes if other[key] == sequence[key]]
    return label(sequence["dataset"], {key: value for key, value in details.items() if value})


def label(name: str, details: Settings) -> str:
    return printable(f"{name} ({spelt(details)})" if details else name)


def spelt(settings: Settings) -> str:
    return ", ".join(
        f"{key.removesuffix('_sha256').replace(' ', '.')}={str(value)[:HASH_DIGITS]}"
        if key.endswith("_sha256")
        else f"{key}={typed(value)}"
        for key, value in settings.items()
    )


def typed(value: Any) -> str:
    """A value as `--set` takes it."""
    return ",".join(map(typed, value)) if isinstance(value, tuple) else str(value)

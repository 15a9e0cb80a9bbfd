"""A method: a learner and a strategy with all their settings, on whatever data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cl_orl.reporting.identity import DATA_KEYS, Settings
from cl_orl.reporting.labels import label, spelt, telling_keys
from cl_orl.settings import OMITTED_DEFAULTS


@dataclass(frozen=True, eq=False)
class Method:
    """What one row of a table stands for, whatever the sequence and the seed."""

    settings: Settings
    telling: list[str]
    """The settings that tell it from the report's other methods."""
    columns: dict[str, Any]
    """The main options, and every setting that is telling for some method."""


def methods_of(identities: Sequence[Settings]) -> list[Method]:
    """The method of each of these identities. Equal methods are one object."""
    each = [{k: v for k, v in settings.items() if k not in DATA_KEYS} for settings in identities]
    distinct = {frozenset(settings.items()): settings for settings in each}
    telling = telling_keys(list(distinct.values()))
    shown = ["algo", "replay", "select", "memory", *sorted(set().union(*telling))]
    methods = {
        key: Method(
            settings, keys, {name: settings.get(name, OMITTED_DEFAULTS.get(name)) for name in shown}
        )
        for (key, settings), keys in zip(distinct.items(), telling, strict=True)
    }
    return [methods[frozenset(settings.items())] for settings in each]


class Lineup:
    """One table's methods, labelled by what differs between them."""

    def __init__(self, methods: Sequence[Method]) -> None:
        here = telling_keys([method.settings for method in methods])
        telling = {key for method in methods for key in method.telling}
        pairs = {
            pair for method in methods for pair in method.settings.items() if pair[0] in telling
        }
        varied = {key for key, count in Counter(key for key, _ in pairs).items() if count > 1}
        varied.update(*here)
        self.shared = spelt(dict(sorted(pair for pair in pairs if pair[0] not in varied)))
        """The settings that vary only elsewhere in the report, and so are in no label."""
        learners = {method.settings["algo"] for method in methods}
        name = "{algo} / {replay}" if len(learners) > 1 else "{replay}"
        self.labels = {
            method: label(
                name.format_map(method.settings),
                {key: method.settings[key] for key in method.telling if key in varied},
            )
            for method in methods
        }

    def names(self, method: Method) -> tuple[str, ...]:
        """What `--baseline` may call a method."""
        return method.settings["replay"], method.settings["algo"], self.labels[method]

    def against(self, baseline: str | None) -> dict[Method, Method]:
        """For each method that is no baseline, the baseline that differs in the fewest settings.

        Unless one is named, the baseline is fine-tuning. If no method or every method is that,
        it is the first by label.
        """
        ordered = sorted(self.labels, key=self.labels.__getitem__)
        baselines = [method for method in ordered if (baseline or "none") in self.names(method)]
        if baseline is None and len(baselines) in (0, len(ordered)):
            baselines = ordered[:1]
        return {
            method: min(baselines, key=lambda other: _distance(method, other))
            for method in self.labels
            if baselines and method not in baselines
        }


def _distance(first: Method, second: Method) -> int:
    return len(dict(first.settings.items() ^ second.settings.items()))

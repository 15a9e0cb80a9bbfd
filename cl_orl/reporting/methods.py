"""A method: a learner and a strategy with all their settings, on whatever data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.identity import DATA_KEYS, Settings
from cl_orl.reporting.labels import is_hyperparameter, label, short_names, spelt, telling_keys
from cl_orl.reporting.runs import ONLINE
from cl_orl.reporting.text import printable
from cl_orl.settings import OMITTED_DEFAULTS


@dataclass(frozen=True, eq=False)
class Method:
    """A learner and a strategy with their settings, whatever the sequence, order and seed."""

    settings: Settings
    printed: Settings
    """The same, with each plug-in under the name of its class."""
    telling: list[str]
    """The settings that tell it from the report's other methods."""
    columns: dict[str, Any]
    """The main options, and every setting that is telling for some method."""

    @property
    def family(self) -> tuple[str, str]:
        """The names of its learner and its strategy."""
        return self.printed["algo"], self.printed["replay"]


def method_settings(identity: Settings) -> dict[str, Any]:
    """The part of a run's identity that is its method's, and not its sequence's."""
    return {key: value for key, value in identity.items() if key not in (*DATA_KEYS, ONLINE)}


def methods_of(identities: Sequence[Settings]) -> list[Method]:
    """The method of each of these identities. Equal methods are one object."""
    each = list(map(method_settings, identities))
    distinct = {frozenset(settings.items()): settings for settings in each}
    telling = telling_keys(list(distinct.values()))
    shown = ["algo", "replay", "select", "memory", *sorted(set().union(*telling))]
    short = {
        option: short_names({x[option] for x in each if isinstance(x.get(option), str)})
        for option in ("algo", "replay", "select")
    }
    methods = {
        key: Method(
            own,
            own | {k: names[own[k]] for k, names in short.items() if own.get(k) in names},
            keys,
            {name: own.get(name, OMITTED_DEFAULTS.get(name)) for name in shown},
        )
        for (key, own), keys in zip(distinct.items(), telling, strict=True)
    }
    return [methods[frozenset(settings.items())] for settings in each]


@dataclass(frozen=True)
class Name:
    """A row's label, in its parts."""

    algo: str
    replay: str
    shows_learner: bool
    details: Settings
    """The settings that follow in brackets."""

    @property
    def spellings(self) -> tuple[str, ...]:
        """What an option may call the row: its label, or that of a wider set of rows."""
        both = f"{self.algo} / {self.replay}"
        return self.label({}), label(both, self.details), both, self.replay, self.algo

    def own_name(self, rename: Mapping[str, str]) -> str | None:
        """The user's name for this whole label, if there is one."""
        both = f"{self.algo} / {self.replay}"
        wholes = (
            label(x, self.details) for x in (both, both if self.shows_learner else self.replay)
        )
        return next((printable(rename[whole]) for whole in wholes if whole in rename), None)

    def label(self, rename: Mapping[str, str]) -> str:
        """The label, with the user's name for all of it or else for its learner and strategy."""
        algo, replay = (rename.get(part, part) for part in (self.algo, self.replay))
        by_parts = f"{algo} / {replay}" if self.shows_learner else replay
        name = rename.get(f"{self.algo} / {self.replay}", by_parts)
        return self.own_name(rename) or label(name, self.details)


class Lineup:
    """One sequence's methods, named by what differs between them.

    Hyperparameters are named only where nothing else tells two methods apart, so that a tuned
    method keeps its plain name.
    """

    def __init__(self, methods: Sequence[Method]) -> None:
        telling = {key for method in methods for key in method.telling}
        pairs = {
            pair for method in methods for pair in method.printed.items() if pair[0] in telling
        }
        varied = {key for key, count in Counter(key for key, _ in pairs).items() if count > 1}
        varied.update(*telling_keys([method.settings for method in methods]))
        self.shared = spelt(dict(sorted(pair for pair in pairs if pair[0] not in varied)))
        """The settings that vary only elsewhere in the report, and so are in no label."""
        self.names: dict[Method, Name] = {}
        self.unnamed: dict[Method, Settings] = {}
        """The hyperparameters in which each method differs from others, but that its name lacks."""
        self.dividing: dict[tuple[str, str], set[str]] = {}
        """By learner and strategy, the settings that tell their methods apart."""
        shows_learner = len({method.settings["algo"] for method in methods}) > 1
        for family, namesakes in sort_into(methods, lambda method: method.family).items():
            dividing = self.dividing[family] = _dividing_keys(namesakes)
            for method in namesakes:
                own = {key: method.printed[key] for key in method.telling if key in varied}
                hidden = {
                    k: v for k, v in own.items() if is_hyperparameter(k) and k not in dividing
                }
                details = {key: value for key, value in own.items() if key not in hidden}
                self.names[method] = Name(*family, shows_learner, details)
                self.unnamed[method] = hidden


def _dividing_keys(namesakes: Sequence[Method]) -> set[str]:
    """The settings in which these methods differ, without hyperparameters if others suffice."""
    every = {key for method in namesakes for key in method.settings} if namesakes[1:] else ()
    keys = {key for key in every if len({method.settings.get(key) for method in namesakes}) > 1}
    others = {key for key in keys if not is_hyperparameter(key)}
    values = {tuple(method.settings.get(key) for key in others) for method in namesakes}
    return others if len(values) == len(namesakes) else keys

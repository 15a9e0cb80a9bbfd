"""The methods of a grid. A method is all that a sweep varies but the sequence, order and seed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cl_orl.config.options import Options
from cl_orl.config.plugins import Plugin
from cl_orl.config.run_config import RunConfig, resolve
from cl_orl.reporting.identity import digest
from cl_orl.settings import SET_DEFAULTS
from cl_orl.sweeps.grid import Cell, Grid
from cl_orl.sweeps.plan import needs_online, runs_of
from cl_orl.sweeps.tuning.ranges import as_text
from cl_orl.tasks.plan import Plan

# A trial's score is its final performance, which further evaluations would not change.
_FINAL_SCORES_ONLY = {"eval_points": 1, "eval_tasks": "latest"}


@dataclass(frozen=True, eq=False)
class Method:
    """One learner and strategy with their fixed settings, and the sequences to tune them on."""

    grid: Grid
    """The grid that it is a part of."""
    plans: list[Plan]
    options: Options
    settings: RunConfig
    """On the first sequence."""
    label: str = ""

    def __str__(self) -> str:
        return self.label

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The value of each `--set` key that this method uses, before any is tuned."""
        return _values(self.settings)

    @property
    def strategy_plugins(self) -> dict[str, Plugin]:
        """The strategy's parts and its selector, by the prefix of their settings."""
        strategy = self.settings.strategy
        return strategy.parts | ({"select.": strategy.selector} if strategy.selector else {})

    @property
    def names(self) -> set[str]:
        """What `--space NAME:KEY` may call it, in lower case."""
        plugins = [*self.settings.plugins.values(), *self.strategy_plugins.values()]
        return {x.lower() for each in plugins for x in (each.name, each.name.rpartition(":")[2])}

    def with_value(self, key: str, value: Any) -> Any:
        """The value as this setting's type. It is a `UsageError` if the method cannot have it."""
        options = self.options.model_copy(update={"set": {**self.options.set, key: value}})
        return _values(resolve(options, self.plans[0], lenient=True))[key]

    def runs(self, values: Mapping[str, Any], seeds: Sequence[int]) -> list[tuple[Plan, Options]]:
        """The runs of a trial that gives the searched settings these values."""
        settings = {**self.options.set, **values, **_FINAL_SCORES_ONLY}
        return [
            (plan, self.options.model_copy(update={"seed": seed, "set": settings}))
            for plan in self.plans
            for seed in seeds
        ]


def methods_of(grids: Sequence[tuple[Grid, list[Cell]]]) -> list[Method]:
    """The distinct methods of these grids, each of which comes with its cells."""
    firsts = {}
    for grid, cells in grids:
        plans = list({id(cell.plan): cell.plan for cell in cells}.values())
        firsts[id(plans[0])] = grid, plans, cells[0].options.seed
    methods: dict[tuple[int, str], Method] = {}
    for plan, options in runs_of([cell for _, cells in grids for cell in cells], reference=False):
        if id(plan) in firsts and options.seed == firsts[id(plan)][2]:
            grid, plans, _ = firsts[id(plan)]
            settings = resolve(options, plan, lenient=True)
            code = [plugin.fingerprint.sha256 for plugin in settings.plugins.values()]
            method = Method(grid, plans, options, settings)
            methods.setdefault((id(plan), digest([settings.config, code])), method)
    return list(_labelled(list(methods.values())))


def _labelled(methods: list[Method]) -> Iterator[Method]:
    """The methods, each with its names and whatever tells it from others of those names."""

    def described(method: Method) -> dict[str, Any]:
        sequences = "+".join(dict.fromkeys(plan.name for plan in method.plans))
        asked = [key for key, value in method.options if value is not None and key != "seed"]
        config = method.settings.config
        return {"dataset": sequences} | {k: config.get(k) for k in (*asked, *method.options.set)}

    descriptions = list(map(described, methods))
    for method, own in zip(methods, descriptions, strict=True):
        names = [own["algo"], own["replay"]]
        namesakes = [other for other in descriptions if [other["algo"], other["replay"]] == names]
        varied = [key for key in own if any(other.get(key) != own[key] for other in namesakes)]
        words = [*names, *(f"{key}={as_text(own[key])}" for key in varied)]
        yield replace(method, label=" ".join(words))


def _values(settings: RunConfig) -> dict[str, Any]:
    """A run's `--set` keys and their values, as JSON, without those that it ignores."""
    ignored = {*settings.unused, *["replay_alpha"] * (len(settings.strategy.parts) > 1)}
    general = {k: v for k, v in settings.general if k in SET_DEFAULTS and k not in ignored}
    values = json.loads(json.dumps(general | settings.plugin_settings))
    return {k: x for k, x in values.items() if settings.general.online or not needs_online(k)}

"""What `--replay` and `--select` stand for: one strategy or a stack, and a selector."""

import copy
import json
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, get_origin, get_type_hints

import torch
from pydantic import NonNegativeFloat

from cl_orl.config.plugins import Plugin, broken, load_plugin, stacked
from cl_orl.config.registry import SELECTORS, STRATEGIES
from cl_orl.config.setting_types import setting_type
from cl_orl.config.values import typed
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError, UsageError
from cl_orl.nets.layout import Layout
from cl_orl.settings import UNRECORDED
from cl_orl.strategies.base.capabilities import first_task, unused
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.keeps_rows import KeepsRows
from cl_orl.strategies.base.stack import Stack

_MUTABLE = (list, dict, set, deque, torch.Tensor)


@dataclass(frozen=True)
class ChosenStrategy:
    """The strategies that `--replay` names and their selector, before any is made."""

    parts: dict[str, Plugin]
    """By the prefix of their settings: `replay.`, or in a stack such as `replay.ewc.`."""
    selector: Plugin | None

    @property
    def plugin(self) -> Plugin:
        first, *others = self.parts.values()
        name = "+".join(part.name for part in self.parts.values())
        return Plugin(name, first.cls, tuple(part.cls for part in others))

    @property
    def selector_name(self) -> str | None:
        if self.selector is not None:
            return self.selector.name
        if (keeper := _keeper(self.parts)) is None:
            return None
        return "random_transition" if keeper.cls.select is KeepsRows.select else keeper.name

    @property
    def unused(self) -> set[str]:
        """The general settings that no part reads."""
        keys = set.intersection(*(unused(part.cls) for part in self.parts.values()))
        keys |= {"memory_total"} if "memory" in keys else set()
        return keys | (set() if self.selector_name else {"select"})

    @property
    def needs_critics(self) -> bool:
        return any(part.cls.needs_critics or _adds_rows(part) for part in self.parts.values())

    @property
    def first_task(self) -> str | None:
        """As `Strategy.first_task`, for all parts together."""
        promises = {first_task(part.cls) for part in self.parts.values()}
        return None if None in promises else "own" if "own" in promises else "plain"

    @property
    def alpha_keys(self) -> dict[str, str]:
        """By prefix, the key of each part's weight, for the parts that have one."""
        return {
            prefix: f"{prefix}alpha" if len(self.parts) > 1 else "replay_alpha"
            for prefix, part in self.parts.items()
            if "replay_alpha" not in unused(part.cls)
        }

    def settings(
        self, given: Mapping[str, Any], preset: str, learner: type[Learner[Any]]
    ) -> dict[str, Any]:
        """Every setting of the parts and the selector, by its `--set` key."""
        settings: dict[str, Any] = {"replay_alpha": None}
        for prefix, part in self.parts.items():
            settings |= _plugin_settings(prefix, part, given, preset)
            if key := self.alpha_keys.get(prefix):
                alpha = given.get(key)
                alpha = part.cls.default_alpha(learner) if alpha is None else alpha
                settings[key] = typed(key, alpha, NonNegativeFloat)
        if self.selector is not None:
            settings |= _plugin_settings("select.", self.selector, given, preset)
        return settings

    def make(self, config: Mapping[str, Any], learner: Learner[Any]) -> Strategy:
        """A new strategy with these settings, unless it refuses this learner."""
        parts, keeper, keys = [], _keeper(self.parts), self.alpha_keys
        selector = self.selector and _allocated(self.selector)
        for prefix, part in self.parts.items():
            arguments = {"alpha": config[keys[prefix]] if prefix in keys else None}
            arguments |= {"selector": selector} if self.selector and part is keeper else {}
            parts.append(_initialised(_allocated(part), part, prefix, config, **arguments))
        strategy: Strategy = Stack(parts) if len(parts) > 1 else parts[0]
        if self.selector:  # It comes last, so that it shifts none of a strategy's random draws.
            parts.append(_initialised(selector, self.selector, "select.", config))
        self._check_routing(learner.layout)
        for each in parts:
            each.check_learner(learner)
        return strategy

    def _check_routing(self, layout: Layout) -> None:
        """Without task labels, policies that need one have to be routed, and by one part only."""
        plugins = list(self.parts.values())
        routers = [x.name for x in plugins if _has_hook(x, "routed_policy")]
        labelled = [x.name for x in plugins if x.cls.needs_task_label]
        if routers and not labelled:
            raise UnsupportedError(
                f"{routers[0]} chooses among the policies of a strategy that declares "
                f"`needs_task_label`. Stack it on one, as in --replay lora+{routers[0]}."
            )
        if len(routers) > 1:
            raise UsageError(f"{' and '.join(routers)} each infer the task. Leave one out.")
        if labelled and not routers and layout.heads == "single" and layout.tasks > 1:
            raise UnsupportedError(
                f"{labelled[0]} picks each task's weights by its number, but with heads=single "
                "nothing may know which task is being scored. Have the task inferred with "
                f"--replay {self.plugin.name}+router, or use heads=one_hot or heads=per_task."
            )


def choose_strategy(replay: Any, select: Any) -> ChosenStrategy:
    plugins = [load_plugin(STRATEGIES, choice) for choice in stacked(replay)]
    parts = {"replay.": plugins[0]}
    if len(plugins) > 1:
        parts = {f"replay.{plugin.name.rpartition(':')[2]}.": plugin for plugin in plugins}
        _check_stack(plugins, distinct=len(parts))
    if (keeper := _keeper(parts)) is None:
        return ChosenStrategy(parts, None)
    if select is None and keeper.cls.select is KeepsRows.select:
        select = keeper.cls.default_selector
    return ChosenStrategy(parts, None if select is None else load_plugin(SELECTORS, select))


def _check_stack(plugins: list[Plugin], distinct: int) -> None:
    if distinct < len(plugins):
        raise UsageError("A stack cannot have two strategies of one name. Leave one out.")
    for plugin in plugins:
        if not plugin.cls.stacks:
            raise UsageError(f"{plugin.name} cannot be stacked with others. Run it on its own.")
    if len(adding := [plugin.name for plugin in plugins if _adds_rows(plugin)]) > 1:
        raise UsageError(
            f"{' and '.join(adding)} each add rows to a batch, and a fair run allows one set of "
            "those. Leave one out."
        )
    if len(acting := [p.name for p in plugins if _has_hook(p, "policy")]) > 1:
        raise UsageError(
            f"{' and '.join(acting)} each have their own policy to score, and one would undo the "
            "other. Leave one out."
        )


def _keeper(parts: dict[str, Plugin]) -> Plugin | None:
    return next((part for part in parts.values() if issubclass(part.cls, KeepsRows)), None)


def _adds_rows(plugin: Plugin) -> bool:
    return _has_hook(plugin, "extend_batch")


def _has_hook(plugin: Plugin, hook: str) -> bool:
    return getattr(plugin.cls, hook) is not getattr(Strategy, hook)


def _allocated(plugin: Plugin) -> Any:
    return plugin.cls.__new__(plugin.cls)


def _initialised(
    made: Any, plugin: Plugin, prefix: str, config: Mapping[str, Any], **arguments: Any
) -> Any:
    """Run a plug-in's `__init__`, which takes its settings and `arguments` as attributes."""
    values = {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
    for name, hint in _setting_types(plugin).items():
        default = getattr(plugin.cls, name)
        if isinstance(default, int | float | str):
            continue
        # `config` is JSON. A default is left to the class, whose __init__ may fill it in.
        if (value := values.pop(name)) != json.loads(json.dumps(default)):
            values[name] = typed(prefix + name, value, hint)
    values |= plugin.fixed
    # Set before __init__, which may read them, and after it, in case it is a dataclass's.
    vars(made).update(_own_containers(plugin) | copy.deepcopy(values) | arguments)
    made.__init__()
    vars(made).update(values | arguments)
    return made


def _own_containers(plugin: Plugin) -> dict[str, Any]:
    """Copies of class attributes such as `anchors = []`.

    Left on the class, they would escape checkpoints and carry one run's state into the next.
    """
    hints = get_type_hints(plugin.cls)
    return {
        name: copy.deepcopy(value)
        for name in sorted({name for cls in plugin.own_classes for name in vars(cls)})
        if isinstance(value := getattr(plugin.cls, name), _MUTABLE)
        and not name.startswith("__")
        and name != "search_space"
        and ClassVar not in (hints.get(name), get_origin(hints.get(name)))
    }


def _plugin_settings(
    prefix: str, plugin: Plugin, given: Mapping[str, Any], preset: str
) -> dict[str, Any]:
    """The value of each of a class's settings, by its `--set` key."""
    settings, own = {}, dict(plugin.cls.presets.get(preset, {}))
    if preset == UNRECORDED:  # A subclass's own presets must not hide what its bases used to do.
        for base in plugin.cls.__mro__:
            own = vars(base).get("presets", {}).get(preset, {}) | own
    for name, hint in _setting_types(plugin).items():
        default, key = getattr(plugin.cls, name), prefix + name
        value = given.get(key, own.get(name, default))
        is_own = value is default and not isinstance(default, int | float | str)
        settings[key] = value if is_own else typed(key, value, hint)
    return settings


def _setting_types(plugin: Plugin) -> dict[str, Any]:
    """The type of each public, annotated attribute that is a setting."""
    try:
        hints = get_type_hints(plugin.cls, include_extras=True)
    except NameError as error:
        raise broken(plugin.name, error, [plugin]) from error
    types = {
        name: setting_type(hint, getattr(plugin.cls, name))
        for name, hint in hints.items()
        if hasattr(plugin.cls, name) and name not in ("alpha", *plugin.fixed) and name[0] != "_"
    }
    return {name: hint for name, hint in types.items() if hint is not None}

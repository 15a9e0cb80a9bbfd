"""Every setting of a run, resolved from its options, its preset and its plug-ins."""

import copy
import json
import logging
from collections import deque
from dataclasses import dataclass
from typing import Any, ClassVar, get_origin, get_type_hints

import torch
from d3rlpy.base import LearnableConfig

from cl_orl.algos.learner import Learner
from cl_orl.engine.inputs import RewardScaling
from cl_orl.engine.training import Allowance, Training
from cl_orl.errors import UsageError, unknown_name
from cl_orl.experiment.learners import choose_learner
from cl_orl.experiment.options import DEFAULT_MEMORY, PRESETS, Extras, Options
from cl_orl.experiment.plugins import Plugin, broken, load_plugin
from cl_orl.experiment.registry import SELECTORS, STRATEGIES
from cl_orl.experiment.values import typed
from cl_orl.nets.layout import Layout
from cl_orl.randomness import seeded
from cl_orl.strategies.base import Strategy
from cl_orl.strategies.keeps_rows import KeepsRows
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.validation import checked

log = logging.getLogger(__name__)

_MUTABLE = (list, dict, set, deque, torch.Tensor)


@dataclass(frozen=True)
class Settings:
    plugins: dict[str, Plugin]
    """By option: `algo`, `replay` and, if a selector was named, `select`."""
    learner: type[Learner[Any]]
    learner_config: LearnableConfig
    allowance: Allowance
    extras: Extras
    config: dict[str, Any]
    """All of it as results show it, by `--set` key. What the strategy ignores is None."""

    def start(self, sequence: list[SequenceTask], device: torch.device) -> Training:
        """A new learner and strategy."""
        seed, sizes = self.config["seed"], tuple(task.sizes for task in sequence)
        observations, actions = map(max, zip(*sizes, strict=True))
        extras, config = self.extras, self.config
        layout = Layout(
            *(observations, actions, len(sequence), extras.heads, device, seed, sizes),
            replay_critic=config["replay_critic"] is not False,
            replay_model=config["replay_model"] is True,
        )
        learner = self.learner(self.learner_config, layout)
        with seeded(device, seed, "strategy"):
            strategy = self._make("replay", alpha=self.config["replay_alpha"])
            if "select" in self.plugins:
                strategy.selector = self._make("select")
        rewards = RewardScaling(extras.reward_scale, extras.reward_shift)
        return Training(learner, strategy, sequence, self.allowance, rewards)

    def _make(self, option: str, **more: Any) -> Any:
        prefix, cls = f"{option}.", self.plugins[option].cls
        values = {k.removeprefix(prefix): v for k, v in self.config.items() if k.startswith(prefix)}
        values |= more
        # Set before __init__, which may read them, and after it, in case it is a dataclass's.
        plugin = cls.__new__(cls)
        vars(plugin).update(_own_containers(self.plugins[option]), **values)
        plugin.__init__()
        vars(plugin).update(values)
        return plugin


def resolve(options: Options) -> Settings:
    chosen = choose_learner(options.algo)
    plugins = {"algo": chosen.plugin, "replay": load_plugin(STRATEGIES, options.replay)}
    learner, strategy = chosen.cls, plugins["replay"].cls
    if options.select is not None and issubclass(strategy, KeepsRows):
        plugins["select"] = load_plugin(SELECTORS, options.select)

    given = {**PRESETS[options.preset], **chosen.preset(options.preset), **options.set}
    own = {key: value for key, value in given.items() if key in Extras.model_fields}
    extras = checked(Extras.model_validate, own, lambda key: f"--set {key}")
    steps = options.steps or chosen.preset(options.preset)["steps"]
    config, learner_settings = chosen.configure(given | {"steps": steps})
    settings = extras.model_dump() | learner_settings
    for option in plugins.keys() - {"algo"}:
        settings |= _plugin_settings(option, plugins[option], given)
    for key in options.set:
        if key in (*Options.model_fields, "dataset", "tasks", "source"):
            raise UsageError(f"{key} is an option of its own: use --{key}, not --set.")
        if key not in settings:
            raise unknown_name("setting", key, settings)

    _check_warm_up(extras, steps)
    memory = options.memory or DEFAULT_MEMORY
    allowance = Allowance(steps, memory, extras.replay_batch, extras.n_begin_steps)
    alpha = extras.replay_alpha
    alpha = strategy.default_alpha(learner) if alpha is None else alpha
    shown = {
        "algo": plugins["algo"].name,
        "replay": plugins["replay"].name,
        "select": _selector_name(plugins),
        "memory": allowance.memory,
        "steps": allowance.steps,
        "preset": options.preset,
        "seed": options.seed,
        **settings,
        "replay_alpha": typed("replay_alpha", alpha, float),
    }
    del shown["checkpoint_seconds"]
    asked = {"select": options.select, "memory": options.memory, **options.set}
    unused = [*vars(strategy).get("unused", ()), *([] if shown["select"] else ["select"])]
    ignored_by = dict.fromkeys(unused, f"strategy {shown['replay']}")
    ignored_by |= dict.fromkeys(learner.unused, f"learner {shown['algo']}")
    for key, owner in ignored_by.items():
        shown[key] = None
        if asked.get(key) is not None:
            log.warning("The %s does not use %s, which is ignored.", owner, key)
    if shown["replay_critic"] is False and strategy.extend_batch is not Strategy.extend_batch:
        shown["replay_critic"] = True
        log.warning(
            "replay_critic stays on: %s trains the actor on old rows, which needs their critics.",
            shown["replay"],
        )
    return Settings(plugins, learner, config, allowance, extras, json.loads(json.dumps(shown)))


def _check_warm_up(extras: Extras, steps: int) -> None:
    if extras.n_begin_steps and extras.heads != "per_task":
        raise UsageError(
            f"n_begin_steps warms up each new task's head, and with heads={extras.heads} a task "
            "has none of its own. Leave it at 0."
        )
    if extras.n_begin_steps > steps:
        raise UsageError(
            f"n_begin_steps counts within a task's {steps:,} updates, so it cannot be "
            f"{extras.n_begin_steps:,}. Lower it, or raise --steps."
        )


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
        and ClassVar not in (hints.get(name), get_origin(hints.get(name)))
    }


def _selector_name(plugins: dict[str, Plugin]) -> str | None:
    strategy = plugins["replay"].cls
    if "select" in plugins:
        return plugins["select"].name
    if not issubclass(strategy, KeepsRows):
        return None
    return "random_transition" if strategy.select is KeepsRows.select else plugins["replay"].name


def _plugin_settings(option: str, plugin: Plugin, given: dict[str, Any]) -> dict[str, Any]:
    """A class's annotated attributes that have a number, a flag or a text as their default."""
    try:
        hints = get_type_hints(plugin.cls)
    except NameError as error:
        raise broken(plugin.name, plugin.files, error) from error
    settings = {}
    for name, hint in hints.items():
        default, key = getattr(plugin.cls, name, None), f"{option}.{name}"
        hidden = name == "alpha" or name.startswith("_") or get_origin(hint) is ClassVar
        if isinstance(default, int | float | str) and not hidden:
            settings[key] = typed(key, given.get(key, default), hint)
    return settings

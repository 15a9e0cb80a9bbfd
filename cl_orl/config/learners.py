"""What `--algo` stands for: a learner, or a d3rlpy config for the adapter to run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import d3rlpy
import torch
from d3rlpy.base import LearnableConfig
from d3rlpy.preprocessing import StandardObservationScaler

from cl_orl.algos.d3rlpy_adapter.algorithm import Algorithm
from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.algos.d3rlpy_adapter.transformer import D3rlpyTransformer
from cl_orl.config import learner_settings as settings
from cl_orl.config.plugins import Plugin, broken, find_plugin
from cl_orl.config.registry import D3RLPY_PREFIX, LEARNERS
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError, unknown_name

# d3rlpy's defaults for these suit a million updates, and would use up a short task.
_WARM_UPS = ("warmup_steps", "rl_start_step")
_USUAL_BUDGET = 1_000_000
_SMALL_TRANSFORMER = {
    "algo.num_layers": 1,
    "algo.max_timestep": 1,  # In a short run, an embedding for each step learns mostly noise.
    "algo.context_size": 4,
    **{f"algo.{place}_dropout": 0.0 for place in ("attn", "resid", "embed")},
}
_D3RLPY_QUICK: dict[str, dict[str, Any]] = {
    # At d3rlpy's sizes, a transformer takes a CPU over an hour a task.
    "d3rlpy:DecisionTransformer": _SMALL_TRANSFORMER
    | {"algo.encoder_factory.hidden_units": (128, 64), "algo.learning_rate": 1e-3},
    "d3rlpy:TACR": _SMALL_TRANSFORMER
    | {"algo.actor_encoder_factory.hidden_units": (128, 64), "algo.actor_learning_rate": 1e-3},
    # At its default of 0.001, ReBRAC follows a critic that a few thousand updates leave random.
    "d3rlpy:ReBRAC": {"algo.actor_beta": 0.2, "algo.batch_size": 256},
}


@dataclass(frozen=True)
class ChosenLearner:
    """The learner that `--algo` names, before its settings are applied."""

    plugin: Plugin
    cls: type[Learner[Any]]
    base: LearnableConfig
    """The config before any preset or `--set`."""
    is_users: bool = False
    """Whether the user made that config, whose values then override a preset's."""

    def preset(self, name: str) -> dict[str, Any]:
        """What this preset sets for this learner, by key."""
        own = {} if self.is_users or name != "quick" else _D3RLPY_QUICK.get(self.plugin.name, {})
        return {**self.cls.presets[name], **own}

    def schema(self, given: Mapping[str, Any]) -> settings.ConfigSchema[LearnableConfig]:
        """The settings that this learner has, with the types that are `given`."""
        if issubclass(self.cls, D3rlpyLearner):
            choices, skipped = settings.D3RLPY_CHOICES, settings.ENGINE_OWNS
        else:
            fixed = {f"algo.{name}" for name in self.cls.fixed}
            choices = settings.OWN_CHOICES
            skipped = settings.ENGINE_OWNS | settings.D3RLPY_ONLY | fixed
        return settings.ConfigSchema(self.base, given, choices, skipped)

    def configure(self, given: Mapping[str, Any]) -> tuple[LearnableConfig, dict[str, Any]]:
        """The config with these settings, `steps` among them, and each of its settings by key."""
        if not issubclass(self.cls, D3rlpyLearner):
            return self.schema(given).build()
        steps = given["steps"] + given.get("online", 0)
        usual: dict[str, Any] = {field.name: field.default for field in fields(self.base)}
        shortened = {
            f"algo.{name}": usual[name] * min(steps, _USUAL_BUDGET) // _USUAL_BUDGET
            for name in _WARM_UPS
            if name in usual and getattr(self.base, name) == usual[name]
        }
        config, resolved = self.schema(shortened | dict(given)).build()
        for name in _WARM_UPS:
            if getattr(config, name, 0) >= steps:
                raise UsageError(
                    f"algo.{name} is {getattr(config, name):,}, so in {steps:,} updates a task the "
                    "policy would never leave its warm-up. Lower it, or raise --steps."
                )
        return config, resolved


def choose_learner(choice: Any) -> ChosenLearner:
    """Find the learner for a name, `d3rlpy:Name`, `file.py:Class`, a class or a d3rlpy config."""
    if isinstance(choice, d3rlpy.base.LearnableBase):
        raise UsageError(f"Give {type(choice).__name__}'s config as `algo`: its `.config`.")
    if isinstance(choice, LearnableConfig):
        return replace(_adapted(Plugin(type(choice).__name__, type(choice)), choice), is_users=True)
    if isinstance(choice, str) and choice.startswith(D3RLPY_PREFIX):
        plugin = _d3rlpy_plugin(choice.removeprefix(D3RLPY_PREFIX))
    elif isinstance(choice, str | type):
        plugin = find_plugin(LEARNERS, choice)
    else:
        raise UsageError(f"algo must be a name or a d3rlpy config, not {type(choice).__name__}.")
    if isinstance(plugin.cls, type) and issubclass(plugin.cls, Learner):
        return ChosenLearner(plugin, plugin.cls, plugin.cls.config_class())
    if isinstance(plugin.cls, type) and issubclass(plugin.cls, LearnableConfig):
        return _adapted(plugin, plugin.cls())
    raise UsageError(
        f"{plugin.name} is not an algorithm. Name a subclass of cl_orl.Learner, or the config "
        "class of a d3rlpy algorithm."
    )


def _d3rlpy_plugin(name: str) -> Plugin:
    names = [
        key.removesuffix("Config")
        for key, value in vars(d3rlpy.algos).items()
        if isinstance(value, type)
        and issubclass(value, LearnableConfig)
        and value.create is not LearnableConfig.create
    ]
    by_spelling = {known.lower(): known for known in names}
    known = by_spelling.get(name.strip().removesuffix("Config").lower().replace("_", ""))
    if known is None:
        raise unknown_name("d3rlpy algorithm", name, names)
    return Plugin(known, getattr(d3rlpy.algos, f"{known}Config"))


def _adapted(plugin: Plugin, config: LearnableConfig) -> ChosenLearner:
    scaler = config.observation_scaler
    ours_too = isinstance(scaler, StandardObservationScaler) and not scaler.built
    if config.action_scaler or (scaler and not ours_too):
        raise UsageError(
            "cl-orl standardises observations, and scales actions to their bounds. "
            "Leave those scalers out of the config."
        )
    if config.reward_scaler:
        raise UsageError(
            "Leave reward_scaler out of the config, and set reward_scale (a number, or `range`) "
            "and reward_shift."
        )
    config = replace(config, observation_scaler=None, compile_graph=False)
    try:
        probe = Algorithm(config, 3, 2, torch.device("cpu"), seed=0)
    except UsageError:
        raise
    except Exception as error:
        raise broken(plugin.name, error, [plugin]) from error
    related = (type(probe.algo), type(probe.impl), *_parts(config))
    name = plugin.name if plugin.own_classes else D3RLPY_PREFIX + type(probe.algo).__name__
    cls: type[Learner[Any]] = D3rlpyLearner
    if isinstance(probe.algo, d3rlpy.algos.TransformerAlgoBase):
        cls = D3rlpyTransformer
    return ChosenLearner(Plugin(name, plugin.cls, related), cls, config)


def _parts(config: Any) -> Iterator[type]:
    """The classes of a config's factories, which may be the user's."""
    for value in vars(config).values():
        if is_dataclass(value):
            yield type(value)
            yield from _parts(value)

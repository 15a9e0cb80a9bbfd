"""A learner's d3rlpy config, to and from flat `algo.*` settings."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from enum import Enum
from functools import partial
from operator import itemgetter
from typing import Annotated, Any, Generic, Literal, TypeVar, get_origin, get_type_hints

from d3rlpy import models, optimizers
from d3rlpy.optimizers.lr_schedulers import LRSchedulerFactory
from pydantic import Field as Range
from pydantic import PydanticUserError

from cl_orl.config.names import TYPE
from cl_orl.config.values import typed
from cl_orl.errors import UsageError, unknown_name

Config = TypeVar("Config")
_Builder = Callable[[Mapping[str, Any]], Any]
"""Makes a config, or one of its fields, from the values of all settings."""
Choices = dict[Any, dict[str, Any]]
"""For the type of a config's field, the classes that its `type` setting names."""

OWN_CHOICES: Choices = {
    models.EncoderFactory: {
        "vector": models.VectorEncoderFactory,
        "simba": models.SimBaEncoderFactory,
    },
    optimizers.OptimizerFactory: {
        "adam": optimizers.AdamFactory,
        "adam_w": optimizers.AdamWFactory,
    },
}
D3RLPY_CHOICES: Choices = {
    **OWN_CHOICES,
    optimizers.OptimizerFactory: {
        **OWN_CHOICES[optimizers.OptimizerFactory],
        "sgd": optimizers.SGDFactory,
        "rmsprop": optimizers.RMSpropFactory,
    },
    models.QFunctionFactory: {
        "mean": models.MeanQFunctionFactory,
        "qr": models.QRQFunctionFactory,
        "iqn": models.IQNQFunctionFactory,
    },
    LRSchedulerFactory | None: {
        "none": None,
        "cosine_annealing": optimizers.CosineAnnealingLRFactory,
        "warmup": optimizers.WarmupSchedulerFactory,
    },
}
ENGINE_OWNS = {"observation_scaler", "action_scaler", "reward_scaler", "compile_graph"}
# Batch normalisation would mix the rows of different tasks, and dropout would tie a row's noise
# to the rehearsed rows beside it. A stock algorithm sees those rows in a pass of their own.
D3RLPY_ONLY = {"lr_scheduler_factory", "use_batch_norm", "dropout_rate"}

_Activation = Literal["relu", "gelu", "tanh", "swish", "none"]
_Width = Annotated[int, Range(ge=1, le=8192)]
_Beta = Annotated[float, Range(ge=0, lt=1)]
_Positive, _NotNegative = Annotated[float, Range(gt=0)], Annotated[float, Range(ge=0)]
_RANGES: dict[str, Any] = {  # by how a key ends
    "batch_size": Annotated[int, Range(ge=1, le=65_536)],
    # A rate of zero fixes such a coefficient.
    ".temp_learning_rate": _NotNegative,
    ".alpha_learning_rate": _NotNegative,
    "learning_rate": _Positive,
    ".eps": _Positive,
    ".initial_temperature": _Positive,
    ".initial_alpha": _Positive,
    ".gamma": Annotated[float, Range(ge=0, le=1)],
    ".tau": Annotated[float, Range(gt=0, le=1)],
    ".expectile": Annotated[float, Range(gt=0, lt=1)],
    ".alpha_threshold": float,
    "algo.warmup_steps": Annotated[int, Range(ge=0)],
    ".rl_start_step": Annotated[int, Range(ge=0)],
    ".n_critics": Annotated[int, Range(ge=1, le=100)],
    ".n_action_samples": Annotated[int, Range(ge=1, le=1000)],
    ".n_blocks": Annotated[int, Range(ge=1, le=32)],
    ".hidden_units": Annotated[list[_Width], Range(min_length=1, max_length=32)],
    ".hidden_size": _Width,
    ".feature_size": _Width,
    ".betas": tuple[_Beta, _Beta],
    ".clip_grad_norm": _Positive | None,
    ".dropout_rate": _Beta | None,
    "_dropout": _Beta,
    ".context_size": Annotated[int, Range(ge=1, le=1000)],
    ".max_timestep": Annotated[int, Range(ge=1, le=100_000)],
    ".num_layers": Annotated[int, Range(ge=1, le=48)],
    ".activation_type": Literal["relu", "gelu", "tanh", "swish"],
    ".activation": _Activation,
    ".last_activation": _Activation | None,
}


class ConfigSchema(Generic[Config]):
    """The settings of a dataclass config, such as a learner's, under their flat keys.

    Args:
        base: The config whose values are the defaults.
        given: The settings that were asked for. A `type` among them decides which others exist.
        choices: The classes that a `type` can name.
        skipped: The names of fields, or whole keys, that keep their class's default.
        name: What every key begins with.
    """

    def __init__(
        self,
        base: Config,
        given: Mapping[str, Any],
        choices: Choices,
        skipped: Collection[str],
        name: str = "algo",
    ) -> None:
        self._given, self._choices, self._skipped = given, choices, skipped
        self.defaults: dict[str, Any] = {}
        """By key. It is `MISSING` for a setting that has to be given."""
        self._rules: dict[str, Any] = {}
        self._build = self._declare(type(base), base, name)

    def build(self) -> tuple[Config, dict[str, Any]]:
        """The config with the given settings, and the value of each of its settings by key."""
        values = self.defaults | {
            key: _value(key, self._given.get(key, self.defaults[key]), rule)
            for key, rule in self._rules.items()
        }
        return self._build(values), values

    def _declare(self, cls: Any, start: Any, prefix: str) -> _Builder:
        """Add the settings of one dataclass, whose defaults are those of `start` if it is given."""
        hints = get_type_hints(cls, include_extras=True)
        builders: dict[str, _Builder] = {}
        for field in fields(cls):
            key, hint = f"{prefix}.{field.name}", hints[field.name]
            if field.name in self._skipped or key in self._skipped or not field.init:
                continue
            default = _default(field) if start is None else getattr(start, field.name)
            if hint in self._choices:
                builders[field.name] = self._choose(self._choices[hint], _as_vector(default), key)
            elif isinstance(default, Enum):  # It is written down as its value.
                words: Any = tuple(member.value for member in hint)
                self.defaults[key], self._rules[key] = default.value, Literal[words]
                builders[field.name] = partial(_member, hint, key)
            elif is_dataclass(default):
                builders[field.name] = self._declare(type(default), default, key)
            else:
                self.defaults[key] = default
                self._rules[key] = _rule(key, hint, _default(field), cls)
                builders[field.name] = itemgetter(key)
        return lambda values: cls(**{name: build(values) for name, build in builders.items()})

    def _choose(self, classes: dict[str, Any], default: Any, key: str) -> _Builder:
        """Add a field's `type`, and the settings of the class that it names."""
        cls = None if default is None else type(default)
        usual = next((name for name in classes if classes[name] is cls), None)
        if usual is None:  # a class of the user's
            usual = type(default).__name__
            classes = classes | {usual: cls}
        kind = self.defaults[key + TYPE] = self._given.get(key + TYPE, usual)
        if kind not in list(classes):
            raise unknown_name(key + TYPE, str(kind), classes)
        if classes[kind] is None:
            return lambda values: None
        return self._declare(classes[kind], default if kind == usual else None, key)


def _member(enumeration: type[Enum], key: str, values: Mapping[str, Any]) -> Enum:
    return enumeration(values[key])


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _as_vector(factory: Any) -> Any:
    """The vector encoder that d3rlpy's default encoder stands for. Any other is unchanged."""
    if type(factory) is models.DefaultEncoderFactory:
        return models.VectorEncoderFactory(**vars(factory))
    return factory


def _rule(key: str, hint: Any, default: Any, owner: type) -> Any:
    """What a setting may be. In a class of the user's, an unknown number may have any sign."""
    if get_origin(hint) is Annotated:
        return hint
    if ranged := next((rule for end, rule in _RANGES.items() if key.endswith(end)), None):
        return ranged
    if owner.__module__.split(".")[0] in ("d3rlpy", "cl_orl"):
        if hint is float:
            return _NotNegative
        if hint is int and (default is MISSING or default >= 1):
            return Annotated[int, Range(ge=1)]
    return hint


def _value(key: str, value: Any, rule: Any) -> Any:
    if value is MISSING:
        raise UsageError(f"{key} has no default. Give it with --set {key}=VALUE.")
    try:
        checked = typed(key, value, rule)
        json.dumps(checked)
    except (PydanticUserError, TypeError):
        raise UsageError(
            f"{key} is a {type(value).__name__}, which a result cannot record. Make it a number, "
            "a text, a list of those, or a dataclass."
        ) from None
    return checked

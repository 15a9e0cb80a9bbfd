"""A learner's d3rlpy config, to and from flat `algo.*` settings."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, get_type_hints

from d3rlpy.base import LearnableConfig
from d3rlpy.models import EncoderFactory, SimBaEncoderFactory, VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, AdamWFactory, OptimizerFactory
from pydantic import Field

from cl_orl.algos.learner import Learner
from cl_orl.experiment.values import typed

# The first of each is the default.
_CHOICES: dict[type, dict[str, type]] = {
    EncoderFactory: {"vector": VectorEncoderFactory, "simba": SimBaEncoderFactory},
    OptimizerFactory: {"adam": AdamFactory, "adam_w": AdamWFactory},
}
# The engine owns scaling and compiling. Batch normalisation would mix the rows of different
# tasks, and dropout would tie a row's noise to the rehearsed rows beside it.
_NOT_SETTABLE = {
    "observation_scaler",
    "action_scaler",
    "reward_scaler",
    "compile_graph",
    "lr_scheduler_factory",
    "use_batch_norm",
    "dropout_rate",
}
_Activation = Literal["relu", "gelu", "tanh", "swish", "none"]
_Width = Annotated[int, Field(ge=1, le=8192)]
_Beta = Annotated[float, Field(ge=0, lt=1)]
_RANGES: dict[str, Any] = {  # by how a key ends
    "batch_size": Annotated[int, Field(ge=1, le=65_536)],
    "learning_rate": Annotated[float, Field(gt=0)],
    ".eps": Annotated[float, Field(gt=0)],
    ".gamma": Annotated[float, Field(ge=0, le=1)],
    ".tau": Annotated[float, Field(gt=0, le=1)],
    ".n_critics": Annotated[int, Field(ge=1, le=100)],
    ".n_blocks": Annotated[int, Field(ge=1, le=32)],
    ".hidden_units": Annotated[list[_Width], Field(min_length=1, max_length=32)],
    ".hidden_size": _Width,
    ".feature_size": _Width,
    ".betas": tuple[_Beta, _Beta],
    ".clip_grad_norm": Annotated[float, Field(gt=0)] | None,
    ".activation": _Activation,
    ".last_activation": _Activation | None,
}
_BY_TYPE: dict[Any, Any] = {float: Annotated[float, Field(ge=0)], int: Annotated[int, Field(ge=1)]}


def learner_config(
    cls: type[Learner[Any]], given: Mapping[str, Any]
) -> tuple[LearnableConfig, dict[str, Any]]:
    """The config with the `given` settings, and every one of its settings by key."""
    resolved: dict[str, Any] = {}

    def build(config_class: type, prefix: str, skipped: set[str]) -> Any:
        defaults, hints, values = config_class(), get_type_hints(config_class), {}
        for name in (field.name for field in fields(defaults) if field.name not in skipped):
            key, hint = f"{prefix}.{name}", hints[name]
            if choices := _CHOICES.get(hint):
                kind = given.get(f"{key}.type", next(iter(choices)))
                resolved[f"{key}.type"] = typed(f"{key}.type", kind, Literal[tuple(choices)])
                values[name] = build(choices[kind], key, _NOT_SETTABLE)
            else:
                ranged = next((rule for end, rule in _RANGES.items() if key.endswith(end)), None)
                value = given.get(key, getattr(defaults, name))
                resolved[key] = values[name] = typed(key, value, ranged or _BY_TYPE.get(hint, hint))
        return config_class(**values)

    return build(cls.config_class, "algo", _NOT_SETTABLE | set(cls.fixed)), resolved

"""What defines a Gymnasium environment beside its id and arguments: code, and model files."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from cl_orl.code.fingerprint import Fingerprint
from cl_orl.code.ownership import PLATFORM, package_of


def environment_code(name: str, env: gymnasium.Env[Any, Any]) -> Fingerprint | None:
    """None for one of Gymnasium's own environments, if its arguments say all about it."""
    assert env.spec is not None
    values = list(_leaves(env.spec.kwargs))
    parts: list[Any] = [x for x in values if not isinstance(x, int | float | str | None)]
    packages = set[str]()
    if env.spec.id not in _own_registrations() and not env.spec.id.startswith("cl_orl/"):
        creator = env.spec.entry_point
        layers = list(_layers(env))
        parts += [load_env_creator(creator) if isinstance(creator, str) else creator]
        parts += [*map(type, layers), env.spec.kwargs, env.spec.max_episode_steps]
        parts += [wrapper.kwargs for wrapper in env.spec.additional_wrappers]
        parts += [sys.modules[name.partition(":")[0]]] if ":" in name else []
        packages = {package_of(type(layer).__module__) for layer in layers} - PLATFORM
        values.append(getattr(env.unwrapped, "fullpath", None))  # MuJoCo's model
    paths = [os.path.expanduser(x) for x in values if isinstance(x, str | Path)]  # noqa: PTH111
    parts += [Path(path).read_bytes() for path in filter(os.path.isfile, paths)]
    return Fingerprint(parts, packages) if parts else None


def _layers(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


@cache
def _own_registrations() -> set[str]:
    """The texts in the file in which Gymnasium registers its ids. Its registry has users' too."""
    return set(Path(gymnasium.envs.__file__).read_text(encoding="utf-8").split('"'))

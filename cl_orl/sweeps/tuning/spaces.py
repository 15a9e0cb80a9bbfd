"""A method's search space: what its classes declare, and what the user changes of that."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from cl_orl.code.bytecode import nested
from cl_orl.config.names import usual_setting
from cl_orl.config.run_config import check_keys
from cl_orl.errors import UsageError, unknown_name
from cl_orl.settings import EvalSchedule, role_of
from cl_orl.strategies.base.capabilities import unused
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.sweeps.tuning.methods import Method
from cl_orl.sweeps.tuning.ranges import Choices, Range, Space, read_range


class _Entry(NamedTuple):
    """One range, as a class or a user wrote it. None leaves the setting out of the search."""

    written: Any
    source: str
    """Where it was written, for messages."""


class NothingToTuneError(UsageError):
    """No method has a setting to search."""


def search_spaces(
    methods: list[Method], search: str, overrides: Mapping[str, Any]
) -> dict[Method, Space]:
    """Each method's search space. It is empty for one that has nothing to tune.

    Args:
        search: Whose declarations count: `strategy`, `learner`, `both` or `auto`.
        overrides: The ranges of `--space`, by `KEY` or `NAME:KEY`.
    """
    _check_overrides(methods, overrides)
    has_several_learners = len({method.settings.general.algo for method in methods}) > 1
    usual = "both" if has_several_learners else "strategy"
    for owners in (usual, "learner") if search == "auto" else (search,):
        spaces = {method: _space(method, owners, overrides) for method in methods}
        if any(spaces.values()):
            return spaces
    raise NothingToTuneError(
        "No method has a setting to tune. Name one, as in --space algo.batch_size=128,256, or "
        "declare a `search_space` in your class."
    )


def _space(method: Method, owners: str, overrides: Mapping[str, Any]) -> Space:
    entries: dict[str, _Entry] = {}
    if owners != "strategy":
        entries |= _declared(method, method.settings.learner, "")
    if owners != "learner":
        for prefix, plugin in method.strategy_plugins.items():
            entries |= _declared(method, plugin.cls, prefix)
    entries = {key: entry for key, entry in entries.items() if key not in method.options.set}
    for name, key in _applying(method, overrides):
        written = overrides[name]
        is_default = isinstance(written, str) and written.strip().lower() == "default"
        entries[key] = _Entry(None if is_default else written, f"--space {name}")
    return {
        key: _range(method, key, entry)
        for key, entry in sorted(entries.items())
        if entry.written is not None
    }


def _declared(method: Method, cls: type, prefix: str) -> dict[str, _Entry]:
    """What a class and its bases declare, by `--set` key. `prefix` begins its settings' keys."""
    weight = method.settings.strategy.alpha_keys.get(prefix)
    keys = {key.removeprefix(prefix): key for key in method.defaults if key.startswith(prefix)}
    keys |= {"alpha": weight} if weight else {}
    entries: dict[str, _Entry] = {}
    for base in reversed(cls.__mro__):
        own, source = vars(base).get("search_space", {}), f"{base.__name__}.search_space"
        if not isinstance(own, Mapping):
            raise UsageError(f'{source} must be a dictionary, such as {{"alpha": "log:0.01..1"}}.')
        if weight and "replay_alpha" in unused(base):
            entries.pop(weight, None)
        if base is Strategy and not _reads_alpha(cls):
            continue
        for name, written in own.items():
            if name in keys:
                entries[keys[name]] = _Entry(written, f"{name} in {source}")
            elif base is cls and written is not None:
                raise UsageError(f"In {source}: {unknown_name('setting', str(name), keys)}")
    return entries


def _reads_alpha(cls: type) -> bool:
    """Whether any method of a strategy names its weight. If not, trials would be wasted on it."""
    members = (x for base in cls.__mro__ if base is not Strategy for x in vars(base).values())
    methods = (inspect.unwrap(x.fget if isinstance(x, property) else x) for x in members)  # type: ignore[arg-type]
    codes = (code for x in methods if inspect.isfunction(x) for code in nested(x.__code__))
    return any("alpha" in code.co_names for code in codes)


def _applying(method: Method, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """The names in `--space` that are for this method, with their keys. `NAME:KEY` comes last."""
    for name in sorted(names, key=lambda name: ":" in name):
        owner, _, key = name.rpartition(":")
        key, _ = usual_setting(key, None, dict(method.options))
        if key in method.defaults and (not owner or owner.lower() in method.names):
            yield name, key


def _check_overrides(methods: list[Method], names: Collection[str]) -> None:
    """Refuse a key of `--space` that no method has, or that must not be searched."""
    used = set()
    for method in methods:
        for name, key in _applying(method, names):
            used.add(name)
            if key in method.options.set:
                raise UsageError(f"{key} has both --set and --space. Keep the one that you mean.")
            if key in EvalSchedule.model_fields or not role_of(key).recorded:
                raise UsageError(f"{key} does not say how to learn, so --space cannot search it.")
    for name in (name for name in names if name not in used):
        owner, _, key = name.rpartition(":")
        check_keys([key])
        named = [method for method in methods if not owner or owner.lower() in method.names]
        if not named:
            error = unknown_name("method", owner, (x for each in methods for x in each.names))
        else:
            error = unknown_name("setting", key, (x for each in named for x in each.defaults))
        raise UsageError(f"In --space {name}: {error}")


def _range(method: Method, key: str, entry: _Entry) -> Range:
    """Read a range, and check that the method accepts its ends or each of its choices."""
    try:
        found = read_range(key, entry.written, method.defaults[key])
        tried = found.values if isinstance(found, Choices) else [found.low, found.high]
        typed = [method.with_value(key, value) for value in tried]
    except UsageError as error:
        raise UsageError(
            f"For {method}, {entry.source} cannot be {entry.written!r:.80}. {error}"
        ) from None
    if isinstance(found, Choices):
        return Choices([value for i, value in enumerate(typed) if value not in typed[:i]])
    return found

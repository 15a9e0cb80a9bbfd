"""What a strategy, learner or sampler declares about itself, and what a subclass inherits of it.

A class inherits its bases' declarations, except that a promise, which lets the engine skip work,
lapses in any subclass that could break it and does not make it again. Every subclass could break
`unused` and `bfloat16_steps`, and one that adds a method could break `capturable` and
`first_task`, unless that is one of a strategy's methods that run only between tasks.

So the promises are read with the functions here, and every other declaration as an attribute.
"""

from typing import Any

from cl_orl.core.learner import Learner
from cl_orl.strategies.base.hooks import Configurable, Strategy

_BETWEEN_TASKS = {
    "check_learner",
    "end_task",
    "importance",
    "label",
    "measure",
    "routed_policy",
    "select",
}


def overrides(strategy: Strategy, hook: str) -> bool:
    """Whether the strategy has code of its own for this hook."""
    own = getattr(getattr(strategy, hook), "__func__", None)
    return own is not getattr(Strategy, hook)


def is_capturable(cls: type) -> bool:
    """Whether all the code that the class adds to an update is promised to be recordable."""
    return all(_promises(cls, "capturable"))


def first_task(cls: type[Strategy]) -> str | None:
    """`plain`, `own` or None: the weakest promise that any of its code has for the first task."""
    promises = set(_promises(cls, "first_task"))
    return None if promises - {"plain", "own"} else "own" if "own" in promises else "plain"


def unused(cls: type) -> set[str]:
    """The general settings that a strategy or a learner is known to ignore."""
    if "unused" not in vars(cls) and issubclass(cls, Learner):
        # A learner has `replay_model` only if one of its classes takes it up.
        # A policy with a history sees raw rewards, so it must never learn from scaled ones.
        return set(cls.unused) & {*Learner.unused, "reward_scale", "reward_shift"}
    return set(vars(cls).get("unused", ()))


def bfloat16_steps(cls: type[Learner[Any]]) -> int:
    """The most updates a task for which the learner is known to score the same in bfloat16."""
    return int(vars(cls).get("bfloat16_steps", 0))


def _promises(cls: type, name: str) -> list[Any]:
    """What the class and each of its bases promise, with None for code that has no promise."""
    return [
        vars(base).get(name)
        for base in cls.__mro__
        if name in vars(base) or _adds_update_code(base, cls)
    ]


def _adds_update_code(base: type, cls: type) -> bool:
    """Whether `base`, as a part of `cls`, has a method that may run within a task."""
    harmless = _BETWEEN_TASKS if issubclass(cls, Configurable) else ()
    return any(
        hasattr(value, "__get__") or (callable(value) and not isinstance(value, type))
        for name, value in vars(base).items()
        if name not in harmless and not name.startswith("__")
    )


def is_built_in(part: object) -> bool:
    """Whether a learner's or an adapter's class is cl-orl's own, and not a user's subclass."""
    return type(part).__module__.startswith("cl_orl.")

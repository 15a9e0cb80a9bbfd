"""What a class has promised about its hooks. A subclass that adds code has to promise again."""

from cl_orl.strategies.base.hooks import Strategy

# These run only before a run or between two tasks.
_BETWEEN_TASKS = {"check_learner", "end_task", "importance", "label", "measure", "select"}


def overrides(strategy: Strategy, hook: str) -> bool:
    own = getattr(getattr(strategy, hook), "__func__", None)
    return own is not getattr(Strategy, hook)


def is_capturable(cls: type) -> bool:
    """Whether each class that may add code to an update has promised that it can be recorded."""
    return all(vars(base).get("capturable", _adds_no_code(base)) for base in cls.__mro__)


def first_task(cls: type[Strategy]) -> str | None:
    """`Strategy.first_task`, unless a class has added code without saying what that is now."""
    unpromised = (
        not _adds_no_code(base) and "first_task" not in vars(base) for base in cls.__mro__
    )
    return None if any(unpromised) or cls.first_task not in ("plain", "own") else cls.first_task


def _adds_no_code(cls: type) -> bool:
    methods = {name for name, value in vars(cls).items() if hasattr(value, "__get__")}
    return all(name in _BETWEEN_TASKS or name.startswith("__") for name in methods)

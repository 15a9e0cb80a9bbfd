"""Checking users' values, with messages that name the key."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from cl_orl.errors import UsageError


class Strict(BaseModel):
    """Refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


T = TypeVar("T")


def checked(
    validate: Callable[[Any], T], value: Any, where: Callable[[str], str], keys: Sequence[str] = ()
) -> T:
    """Run a pydantic validator. `where` turns the path of a bad key into the user's words."""
    try:
        return validate(value)
    except ValidationError as failure:
        # A misspelt key is also reported as a missing one, and is the cause of the two.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    place = where(path.removeprefix("."))
    if error["type"] == "extra_forbidden":
        nearest = get_close_matches(str(error["loc"][-1]).lower(), keys, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check its spelling, or remove it."
        raise UsageError(f"{place} is not a known key. {hint}")
    if error["type"] == "missing":
        raise UsageError(f"{place} is missing.")
    if error["type"] == "value_error":
        raise UsageError(f"{place}: {error['ctx']['error']}.")
    reason = error["msg"][0].lower() + error["msg"][1:].removesuffix(".")
    raise UsageError(f"{place} cannot be {error['input']!r:.80}: {reason}.")

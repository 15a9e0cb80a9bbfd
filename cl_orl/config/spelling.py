"""The ways in which people type names, numbers and lists, each turned into the usual one."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from cl_orl.errors import UsageError

_LONGEST_RANGE = 100_000


class Repeated(tuple[str, ...]):
    """The texts of an option that a command line may have several times."""


def usual_name(name: str, known: Collection[str]) -> str:
    """The known name that differs from this one only in letter case, or else this one."""
    if name in known:
        return name
    return next((other for other in known if other.lower() == name.lower()), name)


def whole_number(value: Any) -> Any:
    """The integer that a text such as `1e4` or `2.5e3` stands for. Anything else is unchanged."""
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d+\.?\d*[eE]\+?\d\d?\s*", value):
        number = Decimal(value)
        return int(number) if number == int(number) else value
    return value


def split_list(value: Any) -> Any:
    """A list as it is typed in a shell: `1,2`, `[1, 2]` or `1 2`."""
    if isinstance(value, str):
        return value.strip().strip("[]()").replace(",", " ").split()
    return value


def split_numbers(value: Any) -> Any:
    """A list in which `0-2` stands for 0, 1 and 2, and `2-0` for the reverse."""
    if isinstance(value, Repeated):
        value = [part for text in value for part in split_list(text)]
    if not isinstance(parts := split_list(value), list | tuple):
        return parts
    return [number for part in parts for number in _expanded(part)]


def _expanded(part: Any) -> Collection[Any]:
    ends = re.fullmatch(r"(\d{1,19})-(\d{1,19})", part) if isinstance(part, str) else None
    if ends is None:
        return [part]
    first, last = map(int, ends.groups())
    if abs(last - first) >= _LONGEST_RANGE:
        raise UsageError(f"The range {part} has over {_LONGEST_RANGE:,} numbers. Shorten it.")
    return range(first, last + 1) if first <= last else range(first, last - 1, -1)

"""The values that tuning may give one setting, and how they are written."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cl_orl.errors import UsageError
from cl_orl.sweeps.grid import values_of

_FORMS = "Write LOW..HIGH, log:LOW..HIGH, within:FACTOR, or a list of choices."
_EDGE = 0.1


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    is_log: bool
    """Whether they are drawn evenly on a logarithmic scale."""
    is_whole: bool

    def __contains__(self, value: Any) -> bool:
        return _is_number(value) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{'log:' * self.is_log}{self.low:g}..{self.high:g}"

    def rounded(self, value: float) -> float:
        """The value with about three digits, so that a paper can quote it."""
        if self.is_whole:
            return value
        width = self.high - self.low
        scale = min(value, width) if self.is_log else width
        return min(max(round(value, 2 - math.floor(math.log10(scale))), self.low), self.high)

    def is_near_an_end(self, value: float) -> bool:
        """Whether the value lies in the first or the last tenth."""
        low, x, high = (math.log(x) if self.is_log else x for x in (self.low, value, self.high))
        return not _EDGE < (x - low) / (high - low) < 1 - _EDGE


@dataclass(frozen=True)
class Choices:
    """A list of values."""

    values: list[Any]

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return ",".join(map(as_text, self.values))


Range = Interval | Choices
Space = Mapping[str, Range]
"""The range of each setting that is searched, by its `--set` key."""


def read_range(key: str, written: Any, default: Any) -> Range:
    """The range that a class or a user wrote for a setting with this default."""
    if isinstance(written, str):
        text = re.sub(r"\s", "", written).lower()
        if text.startswith("within:"):
            return _within(_number(text.removeprefix("within:")), default)
        if ".." in text or text.startswith("log:"):
            return _between(text, default)
    is_list = isinstance(default, list | tuple)
    is_pair = isinstance(written, tuple) and len(written) == 2 and all(map(_is_number, written))
    if (is_pair and not is_list) or isinstance(written, Mapping | set):
        raise UsageError(f"It is neither a range nor a list. {_FORMS}")
    return Choices(values_of(key, written, is_list))


def as_text(value: Any) -> str:
    """A setting's value, as `--set` takes it."""
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _within(factor: float, default: Any) -> Interval:
    if factor <= 1:
        raise UsageError("The factor must be above 1.")
    if not _is_number(default) or default <= 0:
        raise UsageError(f"That needs a positive default, not {as_text(default)}. Write LOW..HIGH.")
    ends = (float(f"{end:.3g}") for end in (default / factor, default * factor))
    is_whole = isinstance(default, int)
    low, high = (max(1.0, round(end, 0)) if is_whole else end for end in ends)
    return _interval(low, high, is_log=True, is_whole=is_whole)


def _between(text: str, default: Any) -> Interval:
    ends = text.removeprefix("log:").split("..")
    if len(ends) != 2 or "..." in text:
        raise UsageError(_FORMS)
    if isinstance(default, bool | list):
        raise UsageError("This setting is not a number. List its choices.")
    low, high = map(_number, ends)
    looks_whole = all(re.fullmatch(r"-?\d+", end) for end in ends)
    is_whole = isinstance(default, int) or (default is None and looks_whole)
    if is_whole and not (low.is_integer() and high.is_integer()):
        raise UsageError("This setting is a whole number, and so must both ends be.")
    return _interval(low, high, is_log=text.startswith("log:"), is_whole=is_whole)


def _interval(low: float, high: float, *, is_log: bool, is_whole: bool) -> Interval:
    if not 0 < high - low < math.inf:
        raise UsageError("Its lower end must be below its upper end.")
    if is_log and low <= 0:
        raise UsageError("A logarithmic range must start above 0.")
    return Interval(low, high, is_log, is_whole)


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{text!r} is not a number. {_FORMS}")
    return number


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)

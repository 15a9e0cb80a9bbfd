"""Numbers, names and columns as plain text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import isnan

MANY_TASKS = 12
"""Beyond this many tasks, a table or a plot cannot give each a column or a panel."""
_GAP = "   "


def number(value: float | None, digits: int = 1) -> str:
    if value is None or isnan(value):
        return "n/a"
    return f"{round(value, digits) + 0.0:.{digits}f}"  # + 0.0 turns -0.0 into 0.0


def ranges(numbers: Sequence[int]) -> str:
    """Ascending numbers as `0-4, 7, 8`."""
    parts: list[str] = []
    for _, places in groupby(enumerate(numbers), key=lambda place: place[1] - place[0]):
        span = [str(value) for _, value in places]
        parts += [f"{span[0]}-{span[-1]}"] if len(span) > 2 else span
    return ", ".join(parts) or "none"


def seeds_named(seeds: Sequence[int]) -> str:
    """Ascending seeds as `seed 3` or `seeds 0-4`."""
    return f"seed{'s' * (len(seeds) > 1)} {ranges(seeds)}"


def natural(text: str) -> tuple[str | int, ...]:
    """A key that sorts `ant:2` before `ant:10`."""
    parts = re.split(r"([0-9]{1,18})", text)
    return tuple(int(part) if place % 2 else part for place, part in enumerate(parts))


def printable(text: str) -> str:
    """The text with control characters escaped, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def pad(cells: Sequence[str], align: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{align}{width}}" for cell in cells]


def lines(*columns: Sequence[str]) -> str:
    return "\n".join(_GAP.join(row).rstrip() for row in zip(*columns, strict=True))


def blocks(labels: list[str], columns: list[list[str]], width: int) -> Iterator[str]:
    """Padded columns, as many at a time as fit beside the labels."""
    block = [labels]
    for column in columns:
        if len(block) > 1 and len(_GAP.join(cells[0] for cells in (*block, column))) > width:
            yield lines(*block)
            block = [labels]
        block.append(column)
    yield lines(*block)

"""Sorting things into heaps."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


def sort_into(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """The items by their keys, each heap in the order given."""
    heaps = defaultdict(list)
    for item in items:
        heaps[key(item)].append(item)
    return dict(heaps)

"""Finding and replacing values within nested lists, tuples and dictionaries, by dotted names."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any


def leaves_by_name(
    tree: Mapping[str, Any], kinds: type | tuple[type, ...], prefix: str = ""
) -> dict[str, Any]:
    """The values of these kinds, under names such as `actor` or `critics.0`."""
    found = {}
    for key, value in _items(tree):
        if isinstance(value, kinds):
            found[f"{prefix}{key}"] = value
        else:
            found |= leaves_by_name(value, kinds, f"{prefix}{key}.")
    return found


def with_leaves(tree: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `tree` with these values under their names. A new name is added at the top."""
    unused = dict(values)

    def rebuilt(branch: Any, name: str) -> Any:
        if name in unused:
            return unused.pop(name)
        if not any(other.startswith(f"{name}.") for other in unused):
            return branch
        items = {key: rebuilt(value, f"{name}.{key}") for key, value in _items(branch)}
        if isinstance(branch, dict):
            twin = copy.copy(branch)
            twin.update(items)
            return twin
        return getattr(type(branch), "_make", type(branch))(items.values()) if items else branch

    changed = {name: rebuilt(branch, name) for name, branch in tree.items()}
    return changed | unused


def _items(branch: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(branch, dict):
        return branch.items()
    return enumerate(branch) if isinstance(branch, list | tuple) else ()

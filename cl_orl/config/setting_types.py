"""Which annotated attributes of a strategy or a selector are settings."""

from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

_SCALARS = (bool, int, float, str, NoneType)
_SEQUENCES = (list, tuple, Sequence)
_UNIONS = (Union, UnionType)


def setting_type(hint: Any, default: Any) -> Any:
    """The type of the setting with this annotation and default, or None if it is not one.

    `widths: tuple[int, ...] = (8, 8)` and `clip: float | None = None` are settings, whereas
    `anchors: list[Tensor] = []` and `teacher: Learner | None = None` are state.
    """
    if hint is ClassVar or get_origin(hint) is ClassVar:
        return None
    if isinstance(default, int | float | str):
        return hint
    if hint in _SEQUENCES and isinstance(default, list | tuple) and default:
        kinds = {type(item) for item in default}
        item: Any = str if str in kinds else float if float in kinds else kinds.pop()
        hint = tuple[item, ...] if hint is tuple else list[item]
    if not (_is_plain_type(hint) and _is_plain_value(default)):
        return None
    return hint if default is not None else hint | None


def _is_plain_type(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _is_plain_type(arguments[0])
    if origin in (*_SEQUENCES, *_UNIONS):
        return bool(arguments) and all(x is ... or _is_plain_type(x) for x in arguments)
    return hint in _SCALARS or origin is Literal


def _is_plain_value(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_value, value))
    return isinstance(value, _SCALARS)

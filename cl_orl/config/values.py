"""Reading the value of an option, or of one `--set KEY=VALUE`, as the type that it declares."""

from collections.abc import Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationInfo, field_validator

from cl_orl.config.spelling import split_list, usual_name, whole_number
from cl_orl.validation import Strict, checked


class UserValues(Strict):
    """A model whose fields take their values as people type them: see `respelled`."""

    @field_validator("*", mode="before")
    @classmethod
    def _respell(cls, value: Any, info: ValidationInfo) -> Any:
        return respelled(value, cls.model_fields[str(info.field_name)].annotation)


def typed(key: str, value: Any, annotation: Any) -> Any:
    """`value`, which may be text from a shell, as JSON data of this type."""
    plain = annotation.__origin__ if get_origin(annotation) is Annotated else annotation
    if isinstance(value, str) and value.lower() in ("none", "null") and not _is_word(plain, value):
        value = None
    adapter = TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))
    return checked(adapter.validate_python, respelled(value, plain), lambda _: f"--set {key}")


def respelled(value: Any, annotation: Any) -> Any:
    """`value` with its lists split, `1e4` as an integer, and its words in their type's case."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is int:
        return whole_number(value)
    if origin is Annotated:
        return respelled(value, arguments[0])
    if origin is Literal and isinstance(value, str):
        return usual_name(value, [word for word in arguments if isinstance(word, str)])
    # A union that takes any text or any number takes `1e4` as that.
    if origin in (Union, UnionType) and str not in arguments:
        for member in arguments:
            value = value if member is int and float in arguments else respelled(value, member)
    if origin in (list, tuple, Sequence) and isinstance(value := split_list(value), list | tuple):
        alike = len(set(arguments) - {...}) == 1
        return [respelled(item, arguments[0]) for item in value] if alike else value
    return value


def _is_word(annotation: Any, text: str) -> bool:
    """Whether this text is a value of the type as it stands, as `none` is in some Literals."""
    words = get_args(annotation)
    return annotation is str or text in words or text.lower() in words
